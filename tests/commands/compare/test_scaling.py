"""Speed-up, where the rest went, and stragglers, on one host."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from outputs import row_of, shown
from small import BUILDERS, slim

import feedbench as fb
from feedbench.commands.compare.jobs.side import exchange_s
from feedbench.commands.compare.result import Row
from feedbench.commands.compare.rows import scaling
from feedbench.timing import timeline
from feedbench.timing.straggler import stragglers
from feedbench.timing.timeline import STAMPS, Timeline

pytestmark = pytest.mark.usefixtures("warm_servers")


@pytest.fixture(scope="module", params=["torch", "tensorflow"], ids=["processes", "towers"])
def strong(request, digits):
    """Rank 1 of 3 is slow, so one tower is asked before it and one after."""
    names = [f"{BUILDERS}:is_slow_on_rank_1:delay_ms=20", f"{BUILDERS}:correct"]
    options = {"global_batch": 9, "step_ms": 6, "repeats": 1, "epochs": 1, "tile": False}
    return fb.compare(
        slim(fb.workload("fcn5", digits)), names, gpus=3, framework=request.param, **options
    )


def test_the_slow_rank_is_named_and_the_others_wait_for_replicas(strong):
    row = row_of(strong, "delay_ms=20", 3)
    waits_for_input = [r["input_wait_fraction"] > r["replica_wait_fraction"] for r in row.replicas]
    assert (row.straggler["ranks"], waits_for_input) == ([1], [False, True, False])
    assert max(["input", "straggler", "other"], key=row.scaling_loss.get) == "straggler"
    assert "straggler: rank 1 loads" in " ".join(str(strong).split())


def test_strong_scaling_shares_the_batch_and_the_step(strong):
    one, three = (row_of(strong, "correct", gpus) for gpus in (1, 3))
    assert (one.batch_size, three.batch_size, three.status) == (9, 3, "ok")
    assert [epoch["samples"] for epoch in strong.epochs] == [198, 198]
    assert three.samples_per_s == pytest.approx((1 - three.idle_fraction) * 9 / 0.002)
    assert three.speedup == pytest.approx(three.samples_per_s / one.samples_per_s)
    assert three.scaling_loss["exchange"] is None
    assert (
        "Strong scaling of input" in shown(strong, verbose=True)
        and "at a 2 ms step" in strong.conclusion
    )


def test_a_row_that_falls_short_feeds_only_what_its_rate_is_enough_for(strong):
    row, ceiling = row_of(strong, "delay_ms=20", 3), strong.rows[-1]
    slowest_ms = row.replicas[1]["flat_out_batch_ms"]
    assert slowest_ms >= 20
    assert row.flat_out_samples_per_s == pytest.approx(9 / (slowest_ms / 1000))
    fed_alone = 0 if row_of(strong, "delay_ms=20", 1).input_bound else 1
    enough_for = row.samples_per_s / (ceiling.samples_per_s / 3)
    assert row.input_bound and row.most_gpus_fed == pytest.approx(max(fed_alone, enough_for))


@pytest.mark.parametrize(
    ("batch_ms", "waits_ms", "crowded", "named"),
    [
        ([2, 2, 30, 2], [0, 0, 15, 0], True, [2]),
        ([2, 30, 30, 31], [0, 15, 15, 16], False, [1, 2, 3]),
        ([20, 28, 20], [0, 8, 0], False, [1]),
        ([20, 28, 20], [0, 8, 0], True, None),  # the scheduler could have done that
        ([(20, 27), (28, 34), (21, 20)], [0, 8, 0], False, None),  # and noise that
        ([30, 31, 30, 32], [0, 0, 0, 15], False, None),  # all are slow, and one is a little behind
        ([30, 30], [0, 15], False, None),
        ([2, 2, 12, 2], [0, 0, 0, 0], False, None),  # slow, but its prefetching keeps up
        ([0.1, 0.4, 0.1, 0.1], [0, 15, 0, 0], False, None),  # too quick to be the cause
    ],
)
def test_who_is_a_straggler(batch_ms, waits_ms, crowded, named):
    waits = np.array(waits_ms)[:, None] * np.ones(10) / 1000
    windows = np.reshape(batch_ms, (len(waits), -1)) / 1000
    found = stragglers(windows, waits, wall_s=0.3, crowded=crowded)
    assert (found and found.ranks) == named
    assert not found or found.lost_fraction == pytest.approx(max(waits_ms) / 30)


def test_the_loss_is_what_each_cause_adds_to_a_step():
    """10 ms with 1 of waiting, against 20 ms with 7 of waiting, 4 of it for a straggler."""
    single = Row("a", 1, "torch", "ok", slowest_input_wait_fraction=0.1)
    row = replace(single, gpus=4, batch_size=5, samples_per_s=1000, scaling_efficiency=0.5)
    row.slowest_input_wait_fraction, row.straggler = 0.35, {"lost_fraction": 0.2}
    assert scaling._loss(row, single, exchange_s=0.003) == pytest.approx(
        {"input": 2 / 20, "straggler": 4 / 20, "exchange": 3 / 20, "other": 1 / 20}
    )


def test_the_exchange_is_measured_at_the_slowest_process():
    assert exchange_s([([9, 9, 50], [5, 6, 5]), ([9, 9, 9], [7, 7, 7])]) == 2


@given(st.floats(-1e6, 1e6), st.floats(-1e-3, 1e-3), st.integers(0, 39))
def test_a_clock_is_recovered_whatever_its_offset_and_rate(offset, drift, noticed_late):
    ends = 500 + np.arange(40.0)[None]
    stamps = {name: ends - 0.1 * n for n, name in enumerate(reversed(STAMPS))}
    theirs = {name: offset + values * (1 + drift) for name, values in stamps.items()}
    theirs["finished"][0, noticed_late] += 0.3
    moved = timeline.on_one_clock([Timeline(**each, samples=ends) for each in (stamps, theirs)])[1]
    assert moved.ready == pytest.approx(stamps["ready"], abs=0.005, rel=0)
