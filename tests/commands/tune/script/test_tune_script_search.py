"""The search and its figures, against modelled scripts whose true times are known."""

import itertools
import random
from time import monotonic

import pytest

from feedbench.commands.tune.script import run
from feedbench.commands.tune.script.known import MOST_RUNS, Over
from feedbench.probe.turns import CEILING, PASSES, Variant

LOADER = {
    "key": "",
    "lines": [],
    "library": None,
    "kind": "DataLoader",
    "is_plain": True,
    "is_stream": False,
    "shards": None,
    "batches": 100,
    "holds": None,
    "iterator": None,
    "places": [],
    "refuses": [],
    "for_workers": [],
    "lacks_feedbench": False,
    "can_pin": False,
    "pools": ["OPENBLAS_NUM_THREADS"],
    "torch_threads": 1,
    "device": "cpu",
    "main": None,
}


class Modelled:
    """Stands in for Runs. A step takes 10 ms, and a batch `batch_s` of one worker's time."""

    def __init__(self, batch_s, own=(), *, noise=0.005, seed=0, epochs=None, record=(), **facts):
        self.batch_s, self.own, self.epochs = batch_s, Variant(*own), epochs
        self.noise, self.random, self.orders = noise, random.Random(seed), []
        self.record = {"passes": 9, **dict(record)}
        self.record["loader"] = LOADER | {"own": list(self.own)} | facts

    def __call__(self, command, log, known, say):
        self.known, known.cores, known.allowed_cores = known, 8, 8
        return self

    def find_loader(self):
        self.known.runs, self.known.startup_s = 1, 1.0
        self.known.learn([self.record], 1.0)
        if self.epochs:
            self.known.learn_length({"steps": 100 * self.epochs, "passes": self.epochs})

    def end(self):
        pass

    def step_s(self, variant):
        load_s = self.load_s(variant)
        return max(0.01, load_s / min(8, variant.workers)) if variant.workers else 0.01 + load_s

    def load_s(self, variant):
        return self.batch_s

    def start_s(self, variant):
        return 0

    def seen(self, variant):
        return {"ways": []} if variant.fast else {}

    def take(self, order, title):
        self.orders.append(order)
        variant, steps, luck = order.variant, order.count, self.random.lognormvariate(0, self.noise)
        step_s = luck * (0.01 if order.kind == CEILING else self.step_s(variant))
        if order.kind == PASSES:
            self.known.runs += 1
            epochs = self.epochs or order.count
            return {
                "steps": 100 * epochs,
                "seconds": epochs * (100 * step_s + self.start_s(variant)),
            }
        seconds = steps * step_s + self.start_s(variant) * (order.kind != CEILING)
        return {"steps": steps, "seconds": seconds, "step_s": step_s, **self.seen(variant)}


@pytest.fixture
def tuned(monkeypatch):
    def tune(script):
        monkeypatch.setattr(run, "Runs", script)
        return run.ScriptTuner(["python", "train.py"], 150, monotonic()).run()

    monkeypatch.setattr(run.machine, "describe", lambda known=run.machine.describe(): known)  # noqa: B008
    return tune


def words(result):
    return " ".join(str(result).split())


def test_workers_are_added_until_the_ceiling_and_fresh_turns_give_the_gain(tuned):
    result = tuned(Modelled(0.03))
    assert result.choice.settings == {"workers": 4}
    assert result.interval[0] < 4 < result.interval[1] < 4.2
    assert result.ceiling == pytest.approx(4, rel=0.03)
    assert result.choice.confirmed_by == "turns"
    assert [each.gain for each in result.trials if each.kind == "confirmation"][0] == result.gain  # noqa: RUF015
    assert "other random numbers" in words(result)


def test_a_healthy_script_is_told_so_after_four_turns(tuned):
    result = tuned(script := Modelled(0.01, own=[2]))
    assert (result.gain, result.choice.code, len(script.orders)) == (1.0, "", 4)
    assert "Nothing helps, since the script hardly waits for data" in words(result)


def test_noise_is_seldom_taken_for_a_gain(tuned):
    gains = [tuned(Modelled(0.16, own=[8], noise=0.1, seed=seed)).gain for seed in range(20)]
    assert sum(gain != 1.0 for gain in gains) <= 2


def test_a_script_whose_own_times_have_a_long_tail_still_gets_its_gain(tuned):
    class Erratic(Modelled):
        own_s = itertools.cycle([0.013, 0.014, 0.04])

        def step_s(self, variant):
            return 0.01 if variant.prefetch == 4 else next(self.own_s) if variant == self.own else 1

    result = tuned(Erratic(0, own=[8], epochs=2))
    assert (result.choice.settings, result.choice.confirmed_by) == ({"prefetch": 4}, "runs")
    assert 1.25 < result.interval[0] < result.gain < result.interval[1]


def test_a_lucky_turn_does_not_survive_the_confirmation(tuned):
    class Lucky(Modelled):
        def take(self, order, title):
            turn = super().take(order, title)
            is_lucky = order.variant.prefetch == 4 and "again" not in title
            return turn | {key: turn[key] * 0.6 for key in ("seconds", "step_s") if is_lucky}

    result = tuned(Lucky(0.16, own=[8]))
    verdicts = [each.verdict for each in result.trials if each.settings == {"prefetch": 4}]
    assert (verdicts, result.gain) == (["faster", "tie"], 1.0)
    assert "Nothing helps: no fix was faster" in words(result)


@pytest.mark.parametrize(
    ("fix", "sign"), [("all_cores", {"worker_cores": 1}), ("one_thread", {"pool_load": 0.9})]
)
def test_what_the_workers_show_is_mended_first(tuned, fix, sign):
    class Crowded(Modelled):
        def load_s(self, variant):
            return 0.03 if getattr(variant, fix) else 0.12

        def seen(self, variant):
            return {} if getattr(variant, fix) else sign

    result = tuned(Crowded(0, own=[4]))
    assert result.choice.settings == {fix: True}
    assert result.gain == pytest.approx(3, rel=0.03)


class Restarting(Modelled):
    def start_s(self, variant):
        return 2.0 * (not variant.persistent)


def test_the_start_of_workers_counts_once_an_epoch(tuned):
    result = tuned(Restarting(0.01, own=[2]))
    assert result.choice.settings == {"persistent": True}
    assert result.gain == pytest.approx(3, rel=0.03)


def test_a_second_epoch_is_awaited_if_workers_are_dear_to_start(tuned):
    class InItsFirst(Restarting):
        def take(self, order, title):
            self.known.record["passes"] += order.kind == PASSES
            return super().take(order, title)

    assert tuned(InItsFirst(0.01, [2], record={"passes": 1})).choice.settings == {
        "persistent": True
    }


def test_validation_between_epochs_lessens_the_gain(tuned):
    result = tuned(Modelled(0.03, record={"between_s": 2.0}))
    assert result.gain == pytest.approx((4 + 2) / (1 + 2), rel=0.03)


@pytest.mark.parametrize(
    ("script", "setting", "most", "said"),
    [
        (
            Restarting(0.01, [2], record={"changed_between": "dataset.epoch"}),
            "persistent",
            0,
            "miss",
        ),
        (Restarting(0.01, [2], record={"is_rebuilt": True}), "persistent", 0, "anew"),
        (Restarting(0.01, [2], record={"passes": 1}), "persistent", 0, "no second epoch"),
        (Restarting(0.01, [2], record={"overlaps": True}), "persistent", 0, "within an epoch"),
        (Modelled(0.03, record={"overwrites": True}), "workers", 0, "written over"),
        (Modelled(0.03, iterator="dataset.rows"), "workers", 0, "repeat the items"),
        (Modelled(0.03, iterator="dataset.rows"), "fast", 0, "use up items"),
        (Modelled(0.03, is_stream=True), "workers", 1, "each may read the whole stream"),
        (Modelled(0.08, is_stream=True, shards=2), "workers", 2, "shards"),
        (Modelled(0.03, holds="dataset.file is an open file"), "workers", 0, "open file"),
        (
            Modelled(0.03, record={"changed_in_pass": "dataset.level"}),
            "workers",
            0,
            "level changes",
        ),
        (Modelled(0.03, lacks_feedbench=True), "fast", 0, "lacks feedbench"),
        (Modelled(0.03, library="transformers"), "fast", 0, "transformers builds the loader"),
    ],
)
def test_a_fix_that_would_change_the_data_or_cannot_be_made_is_never_run(
    tuned, script, setting, most, said
):
    result = tuned(script)
    assert max(getattr(order.variant, setting) for order in script.orders) == most
    assert said in " ".join(result.not_tried)


class Cached(Modelled):
    """Its cores are full, and only a cache helps: from 40 ms a step to 10."""

    def load_s(self, variant):
        return 0.01 if variant.cache else 0.32

    def seen(self, variant):
        return {"ways": ["cache"], "fill_s": 0.04} if variant.cache else super().seen(variant)


@pytest.mark.parametrize(
    ("epochs", "gain", "said"),
    [(None, 4, "epochs after the first"), (100, 400 / 103, "100 epochs")],
)
def test_a_caches_first_epoch_counts_if_the_epochs_are_known(tuned, epochs, gain, said):
    result = tuned(Cached(0, own=[8], epochs=epochs, noise=0.001))
    assert result.choice.settings == {"fast": True, "cache": True}
    assert result.gain == pytest.approx(gain, rel=0.005)
    assert said in words(result)


def test_a_cache_is_no_fix_for_one_epoch(tuned):
    assert tuned(Cached(0, own=[8], epochs=1)).gain == 1.0


def test_a_short_script_is_confirmed_by_whole_runs(tuned):
    result = tuned(script := Modelled(0.03, epochs=2))
    assert [order.kind for order in script.orders[-4:]] == [PASSES] * 4
    assert result.choice.confirmed_by == "runs" and result.run["runs"] <= MOST_RUNS


def test_a_fix_that_fails_in_the_confirmation_gives_way_to_the_next(tuned):
    class Fragile(Cached):
        def load_s(self, variant):
            return 0.16 if variant.prefetch == 4 and not variant.cache else super().load_s(variant)

        def take(self, order, title):
            is_full = order.variant.cache and "again" in title
            return {"steps": 0, "failure": "no room"} if is_full else super().take(order, title)

    result = tuned(Fragile(0, own=[8]))
    assert "cache" not in result.choice.settings
    assert "failed: no room" in words(result)


def test_the_end_of_the_budget_leaves_a_gain_unconfirmed(tuned):
    class Late(Modelled):
        def take(self, order, title):
            if title == "as it is, again":
                raise Over("budget")
            return super().take(order, title)

    result = tuned(Late(0.03))
    assert (result.choice.confirmed_by, result.run["stopped_by"]) == (None, "budget")
    assert "It was not confirmed" in words(result) and "(again)" not in words(result)


def test_one_fresh_pair_overrules_the_search(tuned):
    class Late(Modelled):
        def take(self, order, title):
            if len(self.known.turns(self.own, "confirmation")) == 1:
                raise Over("budget")
            self.batch_s = 0.01 if "again" in title else 0.03
            return super().take(order, title)

    assert tuned(Late(0.03)).gain == pytest.approx(2, rel=0.03)


def test_batches_that_share_their_memory_are_not_buffered(tuned):
    result = tuned(script := Modelled(0.03, record={"overwrites": True}))
    assert CEILING not in {order.kind for order in script.orders}
    assert "cannot be buffered" in words(result)


def test_large_batches_are_not_buffered_beyond_the_memory(tuned):
    class Large(Modelled):
        def seen(self, variant):
            return super().seen(variant) | {"batch_bytes": 10**10}

    result = tuned(script := Large(0.03))
    assert CEILING not in {order.kind for order in script.orders}
    assert result.ceiling is None and result.gain > 3
    assert "too few batches fit in memory" in words(result)
