from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedbench as fb
from feedbench.commands.compare import plan
from feedbench.commands.compare.checks import ids, values
from feedbench.timing.significance import is_tie


def epochs(order_of, count=3):
    return [list(order_of(np.random.default_rng(n)).reshape(40, 50)) for n in range(count)]


def test_a_true_shuffle_mixes_fully():
    assert ids.mixing(epochs(lambda random: random.permutation(2000))) > 0.98


@pytest.mark.parametrize(
    "order_of",
    [
        lambda random: random.permutation(np.arange(2000).reshape(40, 50)),
        lambda random: np.argsort(np.arange(2000) + random.uniform(0, 600, 2000)),
        lambda random: random.permutation(
            np.random.default_rng(9).permutation(2000).reshape(40, 50)
        ),
    ],
    ids=["whole batches", "a small buffer on sorted data", "batches fixed once"],
)
def test_a_poor_shuffle_is_under_the_floor(order_of):
    assert ids.mixing(epochs(order_of)) < ids.MIXING_FLOOR


@pytest.mark.parametrize(
    ("delivered", "problem"),
    [
        ([0, 1, 2, 3, 4, 5, 6], None),
        ([0, 1, 2, 3, 4, 5], "drops 4 of 10 samples, such as id 6"),
        ([0, 1, 2, 3, 4, 5, 6, 6], "repeats 1 id, such as 6"),
        ([0, 1, 2, 3, 4, 5, 6, 10], "id 10 is not one of"),
    ],
)
def test_coverage_allows_less_than_one_global_batch_to_be_dropped(delivered, problem):
    found = ids.coverage_problems([[np.array(delivered)]], samples=10, global_batch=4)
    assert [problem in each.text for each in found] == ([True] if problem else [])


@pytest.mark.parametrize(("error", "passes"), [(0.9, True), (1.1, False), (np.nan, False)])
def test_the_tolerance_holds_for_each_sample_not_the_batch(error, passes, digits):
    work = fb.workload("fcn5", digits, batch_size=100)
    batch = work.reference(range(100), 0)
    batch["x"][42] += error / 255
    problem, _ = values.content_problem(work, batch, 0)
    assert problem is None if passes else "sample 42" in problem.text


@pytest.mark.parametrize(("loss", "passes"), [(2.0019, True), (2.0021, False), (np.nan, False)])
def test_the_loss_tolerance(loss, passes):
    assert (values.loss_problem([3.0, loss], [3.0, 2.0]) is None) == passes


@pytest.mark.parametrize(
    ("first", "second", "tie"),
    [
        ([100, 101, 99], [90, 91, 89], False),
        ([100, 115, 85], [90, 105, 75], True),
        ([100, 100, 100], [99.5, 99.5, 99.5], True),
        ([100], [96], True),
        ([100], [90], False),
    ],
)
def test_a_difference_inside_the_noise_is_a_tie(first, second, tie):
    assert is_tie(first, second) == is_tie(second, first) == tie


COST = plan.RepeatCost(
    0.5, filling_batch_s=0.002, batch_s=0.002, step_s=0.015, depth=2, shares_cores=False
)


@given(st.integers(1, 10**7), st.integers(1, 2048), st.floats(1, 3000))
def test_a_plan_fits_its_budget_unless_it_is_the_shortest(samples, batch_size, seconds):
    planned = plan.Planner(samples, batch_size, [1, 4], True, None).fit([COST], 3, seconds)
    shortest = all((epoch.steps, epoch.timed_epochs) == (20, 1) for epoch in planned)
    assert shortest or 3 * plan.round_s([COST], planned) <= seconds
    for epoch in planned:
        assert epoch.steps >= 20
        left_out = samples - epoch.samples
        whole = 0 <= left_out < batch_size * epoch.gpus
        assert epoch.extent == ("whole" if whole else "tiled" if left_out < 0 else "subset")


@given(st.floats(0.01, 0.5), st.floats(1, 300))
def test_a_strict_budget_shortens_epochs_before_it_loses_a_row(batch_s, seconds):
    costs = [replace(COST, filling_batch_s=batch_s, batch_s=batch_s)] * 9
    (planned,) = plan.Planner(240, 128, [1], True, None, is_strict=True).fit(costs, 3, seconds)
    assert plan.round_s(costs, [planned]) <= seconds or (planned.steps, planned.timed_epochs) == (
        5,
        1,
    )
    assert planned.steps == 20 or plan.round_s(costs, [replace(planned, steps=20)]) > 0.5 * seconds


@pytest.mark.parametrize(("step_s", "batch_s", "epochs"), [(0.002, 0, 25), (0.002, 0.2, 2)])
def test_only_a_quick_row_times_more_epochs(step_s, batch_s, epochs):
    cost = replace(COST, step_s=step_s, batch_s=batch_s, least_s=1)
    assert cost.own(plan.EpochPlan(1, 20, 200, 2, "whole")).timed_epochs == epochs


def test_a_plan_uses_the_whole_source_when_there_is_time():
    planned = plan.Planner(60_000, 1024, [1, 4], True, None).fit([COST], 3, 150)
    assert [(e.steps, e.timed_epochs, e.extent) for e in planned] == [
        (58, 1, "whole"),
        (20, 2, "tiled"),
    ]
