"""The search, against pipelines that are modelled and not run."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedbench.commands.compare.plan import window_for
from feedbench.commands.tune.loader_target import mean_over_an_epoch
from feedbench.commands.tune.search import (
    PREFETCHES,
    Goal,
    Performance,
    Search,
    Setting,
    parallel_counts,
)
from feedbench.jobs.runner import OutOfTime

STEP_S, MOST_IDLE, MB = 0.02, 0.05, 10**6


@dataclass(frozen=True)
class Modelled:
    cpu_s: float  # for a batch, without a cache and with one
    cached_cpu_s: float = 0.002
    wait_s: float = 0  # for storage
    stall_s: float = 0  # once in 20 steps
    in_loop_s: float = 0
    cores: int = 8
    memory_mb: int = 10_000

    @property
    def goal(self):
        return Goal(STEP_S, MOST_IDLE, self.memory_mb * MB, self.cores, 1)

    @property
    def space(self):
        return [
            Setting(cache, count, False, prefetch, prefetch, "modelled", {})
            for cache in (0, 1)
            for count in parallel_counts(1, self.cores, self.cores)
            for prefetch in PREFETCHES
        ]

    def __call__(self, setting, kind):
        cpu_s, wait_s = (self.cached_cpu_s, 0) if setting.cache else (self.cpu_s, self.wait_s)
        mean_s = max((cpu_s + wait_s) / setting.parallel, cpu_s / self.cores)
        if kind != "probe":
            unhidden = max(0, self.stall_s - setting.prefetch * STEP_S)
            mean_s = max(mean_s, STEP_S + self.in_loop_s + unhidden / 20)
        return Performance(
            steps_per_s=1 / mean_s,
            idle_fraction=1 - STEP_S / mean_s,
            memory_bytes=MB
            * (100 * setting.parallel + 10 * setting.prefetch + 2000 * setting.cache),
            cores_busy=cpu_s / mean_s,
        )

    def seconds(self, setting, kind):
        steps = 4 * max(4, setting.depth) if kind == "probe" else 20 + window_for(setting.depth)
        return steps / self(setting, kind).steps_per_s


def searched(model, measure=None):
    runs = []

    def recording(setting, kind):
        runs.append((setting, kind))
        return (measure or model)(setting, kind)

    search = Search(model.space, model.goal, recording)
    search.run()
    return search, runs


def place(setting):
    return setting.cache, setting.parallel, setting.prefetch


@given(
    st.builds(
        Modelled,
        cpu_s=st.floats(0.001, 1),
        cached_cpu_s=st.floats(0.001, 0.3),
        wait_s=st.sampled_from([0, 0.01, 0.1]),
        stall_s=st.sampled_from([0, 0.05, 0.1, 0.17, 0.3]),
        cores=st.sampled_from([2, 8, 48]),
        memory_mb=st.sampled_from([500, 2300, 100_000]),
    )
)
def test_it_chooses_as_the_whole_grid_would_in_a_fraction_of_the_time(model):
    search, runs = searched(model)
    grid = {setting: model(setting, "trial") for setting in model.space}
    if fed := [setting for setting, reading in grid.items() if model.goal.is_met(reading)]:
        assert search.confirmed == search.best()[0] == min(fed)
    else:
        fastest = max(each.steps_per_s for each in grid.values() if model.goal.fits(each))
        assert search.confirmed is None
        assert search.best()[1].steps_per_s >= 0.94 * fastest
    grid_s = sum(model.seconds(setting, "trial") for setting in grid)
    has_long_stalls = model.stall_s > 5 * STEP_S  # which only the deepest, longest trials settle
    assert sum(model.seconds(*run) for run in runs) <= grid_s / (3 if has_long_stalls else 4)
    assert search.untried == []


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (Modelled(0.01), (0, 1, 1)),
        (Modelled(0.11), (0, 6, 1)),
        (Modelled(0.01, stall_s=0.09), (0, 1, 4)),
        (Modelled(0.002, wait_s=0.075, cores=2), (0, 4, 1)),
        (Modelled(0.5), (1, 1, 1)),
        (Modelled(0.11, memory_mb=2200), (0, 6, 1)),
    ],
)
def test_the_cheapest_has_no_cache_then_few_workers_then_little_prefetch(model, expected):
    search, runs = searched(model)
    assert place(search.confirmed) == expected
    assert runs[-2:] == [(search.confirmed, "trial"), (search.confirmed, "confirmation")]


def test_a_cache_over_the_memory_budget_is_not_chosen():
    search, _ = searched(Modelled(0.5, memory_mb=2000))
    assert (search.confirmed, search.best()[0].lane) == (None, (0, 8))


def test_a_wait_that_no_setting_changes_is_not_chased_through_the_grid():
    search, runs = searched(model := Modelled(0.001, in_loop_s=0.004, cores=48))
    assert place(search.best()[0]) == (0, 1, 1)
    assert len(runs) < len(model.space) / 6


def test_a_failed_confirmation_moves_on_to_the_next_setting():
    model = Modelled(0.01)

    def lucky_once(setting, kind):
        is_unlucky = kind == "confirmation" and setting.prefetch == 1
        return replace(model(setting, kind), **({"idle_fraction": 0.2} if is_unlucky else {}))

    search, _ = searched(model, lucky_once)
    assert place(search.confirmed) == place(search.best()[0]) == (0, 1, 2)


def test_a_builder_that_fails_is_left_for_the_next():
    model = Modelled(0.01)
    search, runs = searched(
        model, lambda s, k: model(s, k) if s.cache else Performance(failure="no")
    )
    assert place(search.confirmed) == (1, 1, 1)
    assert sum(not setting.cache for setting, _ in runs) == 1


def test_out_of_time_it_knows_the_best_so_far_and_what_is_untried():
    model = Modelled(0.11)

    def until_the_confirmation(setting, kind):
        if kind == "confirmation":
            raise OutOfTime
        return model(setting, kind)

    search = Search(model.space, model.goal, until_the_confirmation)
    with pytest.raises(OutOfTime):
        search.run()
    assert (search.confirmed, place(search.best()[0])) == (None, (0, 6, 1))
    assert search.untried == [each for each in model.space if each > search.best()[0]]


def test_the_counts_take_in_the_cores_and_the_default():
    assert parallel_counts(0, 2, 2) == [0, 1, 2, 3, 4]
    assert parallel_counts(1, 5, 20) == [1, 2, 3, 4, 5, 6, 8, 12, 16, 20]


def test_a_restart_weighs_as_it_would_in_the_whole_epoch():
    seconds = np.array([0.01] * 36 + [1.01, 0.01, 0.01, 0.01])
    assert mean_over_an_epoch(seconds, restart=4, whole=1000) == pytest.approx(0.011)
