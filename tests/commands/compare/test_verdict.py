"""The verdict on each row, its fix, the GPUs fed and the conclusion all follow from one figure."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedbench.commands.compare import rules, standing
from feedbench.commands.compare.conclusion import conclude
from feedbench.commands.compare.result import Row
from feedbench.commands.compare.rows.scaling import add_gpus_fed

EMULATED = {4: {"kind": "emulated", "step_ms": 10}}
CUDA = {4: {"kind": "cuda", "step_ms": None}}


def row(name, rate, spread=0.1, **keys):
    """Under a ceiling of 100 samples a second."""
    usual = {"gpus": 4, "framework": "torch", "idle_method": "emulated", "prefetches": True}
    return Row(
        name,
        status="ok",
        samples_per_s=rate,
        ceiling_share=rate / 100,
        mixing=1.0,
        repeats=[{"samples_per_s": rate + each} for each in (-spread, 0, spread)],
        **usual | {"idle_fraction": 1 - rate / 100} | keys,
    )


def judged(*rows):
    standing.add_verdicts(rows)
    return rows


def fix(of, *others, work="decodes"):
    (finding,) = rules.findings(rules.RowContext(of, judged(of, *others), work))
    return finding.fix


def test_the_winner_is_set_against_the_runner_up_and_the_slowest():
    rows = judged(row("slow", 49), row("a", 98), row("b", 70), row("c", 60), row("synthetic", 100))
    assert conclude(rows, EMULATED) == (
        "This host can feed 4 emulated GPUs at a 10 ms step. a is the fastest, at 98 samples/s and "
        "2.0% idle: 1.40 times as fast as b, the runner-up, and 2.00 times as fast as slow, the "
        "slowest."
    )


def test_rows_within_the_noise_share_the_win():
    a, b = row("a", 97, spread=2), row("b", 95, spread=2)
    assert conclude(judged(a, b), EMULATED).endswith(
        "a and b tie, at up to 97 samples/s and 3.0% idle."
    )
    said = conclude(judged(a, b, row("c", 50)), EMULATED)
    assert "a and b tie for fastest" in said and said.endswith("1.94 times as fast as c.")


def test_an_input_bound_row_shares_no_win_with_one_that_keeps_up():
    said = conclude(judged(row("a", 95, spread=20), row("b", 80, spread=20)), EMULATED)
    assert "a leads" in said and "within the noise of b" in said


def test_cached_rows_are_ranked_apart():
    rows = judged(row("a", 60), row("b", 30), row("c", 99, cached=True))
    assert conclude(rows, EMULATED) == (
        "This host can feed 4 emulated GPUs at a 10 ms step, but only from a cache. Without a "
        "cache, a is the fastest, at 60 samples/s and 40.0% idle: 2.00 times as fast as b. With a "
        "cache, c gives 99 samples/s and 1.0% idle."
    )


def test_one_timed_row_wins_nothing():
    said = conclude(judged(row("a", 80), Row("b", 4, "torch", "skipped")), EMULATED)
    assert said.startswith("No pipeline that ran lets this host feed") and "fastest" not in said
    assert "There is no winner" in said and said.endswith("b, which did not run.")


def test_idle_time_that_the_ceiling_has_too_is_not_blamed_on_input():
    said = conclude(judged(row("a", 99, idle_fraction=0.4)), EMULATED)
    assert "slow to start each step" in said and "can feed" not in said


def test_real_devices_are_ranked_within_each_framework():
    real = {"idle_method": "kernels"}
    rows = judged(
        row("a", 50, **real), row("b", 25, **real), row("c", 99, framework="tensorflow", **real)
    )
    said = conclude(rows, CUDA)
    assert "can feed TensorFlow on 4 GPUs. c gives" in said
    assert "keeps up with PyTorch on 4 GPUs. a is the fastest" in said and "as b." in said
    assert "Switch" not in fix(*rows)
    assert "idle" not in conclude(rows, CUDA, trusts_idle=False)


def test_equal_rates_get_one_verdict_whatever_they_waited_for():
    rows = judged(
        row("a", 89.6, slowest_input_wait_fraction=0.02),
        row("b", 89.2, slowest_input_wait_fraction=0.11),
        row("c", 88),
    )
    assert [each.input_bound for each in rows] == [False, False, True]


def test_a_slower_row_under_a_lower_ceiling_excuses_nothing():
    rows = row("a", 70), row("b", 65)
    rows[1].ceiling_share = 0.92
    assert [each.input_bound for each in judged(*rows)] == [True, False]


def test_with_no_ceiling_only_the_wait_for_input_counts():
    rows = (
        row("a", 80, slowest_input_wait_fraction=0.01),
        row("b", 70, slowest_input_wait_fraction=0.2),
    )
    rows[0].ceiling_share = rows[1].ceiling_share = None
    assert [each.input_bound for each in judged(*rows)] == [False, True]


def test_the_fix_is_the_smallest_change_that_was_seen_to_keep_up():
    slow, cached = row("slow", 50, framework="tensorflow"), row("cached", 100, cached=True)
    other, own = row("other", 99), row("own", 95, framework="tensorflow")
    assert fix(slow, cached, other, own) == "Switch to own, which reaches 95% of the ceiling."
    assert fix(slow, cached, other).startswith("Switch to other,")
    assert fix(slow, cached).startswith("Switch to cached,")


def test_a_remedy_that_failed_in_this_run_is_not_advised():
    feed_dict, datasets = row("feed_dict", 40, prefetches=False), row("datasets", 60)
    assert "feed_dict:prefetch=2" in fix(feed_dict)
    assert fix(feed_dict, datasets).startswith("Decode each sample once")
    assert fix(datasets, work="fetches").startswith("The storage may be the limit")
    assert fix(feed_dict, datasets, work="gathers").startswith("Give each GPU more CPU cores")
    assert fix(feed_dict, row("datasets_disk", 80, cached=True)).startswith("Give each GPU more")


@given(st.lists(st.tuples(st.floats(1, 101), st.booleans()), min_size=1, max_size=6))
def test_no_fix_or_conclusion_contradicts_a_verdict(figures):
    rows = judged(*(row(f"p{n}", rate, cached=c) for n, (rate, c) in enumerate(figures)))
    found = [f for r in rows for f in rules.findings(rules.RowContext(r, rows, "decodes"))]
    fixes = {f.pipeline: f.fix for f in found}
    assert set(fixes) == {each.pipeline for each in rows if each.input_bound}
    assert not any(f"Switch to {name}," in text for name in fixes for text in fixes.values())
    assert ("can feed" in conclude(rows, EMULATED)) == (len(fixes) < len(rows))


@pytest.mark.parametrize(
    ("rates", "flat_out", "fed"),
    [((99, 95), 85, 4), ((99, 95), 250, 10), ((99, 80), 900, 3.2), ((99, 20), 30, 3)],
)
def test_the_gpus_fed_agree_with_the_verdicts(rates, flat_out, fed):
    rows = judged(row("a", rates[0], gpus=3), row("a", rates[1], flat_out_samples_per_s=flat_out))
    add_gpus_fed(rows, hosts=[])
    assert rows[1].most_gpus_fed == pytest.approx(fed)
