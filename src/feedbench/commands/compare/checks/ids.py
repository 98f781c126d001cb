"""Checks the ids that were delivered: each sample once an epoch, in a well-mixed order."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from feedbench.commands.compare.checks import Problem
from feedbench.data.source import Array
from feedbench.units import plural

MIXING_FLOOR = 0.8
_FEWEST_TO_CALL_FROZEN = 10  # fewer samples could repeat an order by chance

Epoch = Sequence[Array]  # for each step, the ids of all replicas together


def range_problem(ids: Array, samples: int) -> Problem | None:
    if len(unknown := ids[(ids < 0) | (ids >= samples)]):
        return Problem(f"id {unknown[0]} is not one of the source's 0 to {samples - 1}")
    return None


def coverage_problems(epochs: Sequence[Epoch], samples: int, global_batch: int) -> list[Problem]:
    """Returns how the first faulty epoch repeats samples, or drops a batch's worth."""
    for number, epoch in enumerate(epochs):
        ids, counts = np.unique(np.concatenate(epoch), return_counts=True)
        if unknown := range_problem(ids, samples):
            return [unknown]
        problems = []
        if len(repeated := ids[counts > 1]):
            text = f"epoch {number} repeats {plural(len(repeated), 'id')}, such as {repeated[0]}"
            problems.append(Problem(text, "duplicate-samples"))
        if len(missing := np.setdiff1d(np.arange(samples), ids)) >= global_batch:
            text = f"epoch {number} drops {len(missing):,} of {samples:,} samples"
            problems.append(Problem(f"{text}, such as id {missing[0]}"))
        if problems:
            return problems
    return []


def order_problems(epochs: Sequence[Epoch]) -> list[Problem]:
    """Returns a problem if an epoch has the order of the one before."""
    for earlier, later in pairwise(map(np.concatenate, epochs)):
        if len(earlier) >= _FEWEST_TO_CALL_FROZEN and np.array_equal(earlier, later):
            text = "an epoch has the same order as the one before, with shuffling on"
            return [Problem(text, "frozen-order")]
    return []


def mixing(epochs: Sequence[Epoch]) -> float:
    """Scores a shuffle from 0 to 1, where a true one has about 1. It is the worst of three.

    They ask whether batch-mates part between epochs, whether neighbours in the source part, and
    whether position is unrelated to id, which matters for data that is sorted by class.
    """
    in_source_order = np.array_split(np.sort(np.concatenate(epochs[0])), len(epochs[0]))
    scores = (
        [_parted(earlier, later) for earlier, later in pairwise(epochs)],
        [_parted(in_source_order, epoch) for epoch in epochs],
        [_unsorted(np.concatenate(epoch)) for epoch in epochs],
    )
    return min(1.0, *(float(np.mean(each)) for each in scores if each))


def mixing_within(epochs: Sequence[Epoch], bucket_of_each: Array) -> float:
    """Scores a shuffle of samples that are batched by length, as the mean of its buckets'."""

    def own_steps(epoch: Epoch, bucket: int) -> list[Array]:
        steps = (ids[bucket_of_each.take(ids, mode="clip") == bucket] for ids in epoch)
        return [ids for ids in steps if len(ids)]

    buckets = [[own_steps(epoch, each) for epoch in epochs] for each in np.unique(bucket_of_each)]
    return float(np.mean([mixing(own) if all(own) else 0 for own in buckets]))


def _parted(earlier: Epoch, later: Epoch) -> float:
    """Returns the share of a batch's pairs that are apart later, over what chance would part."""
    shared, in_earlier, in_later = np.intersect1d(
        np.concatenate(earlier), np.concatenate(later), return_indices=True
    )
    before, after = _step_of_each(earlier)[in_earlier], _step_of_each(later)[in_later]
    together = _pairs(before)
    if not together or len(later) == 1:
        return 1.0
    kept = _pairs(before * len(later) + after) / together
    chance = _pairs(after) / (len(shared) * (len(shared) - 1) / 2)
    return 1.0 if chance == 1 else (1 - kept) / (1 - chance)


def _step_of_each(epoch: Epoch) -> Array:
    return np.repeat(np.arange(len(epoch)), [len(ids) for ids in epoch])


def _pairs(groups: Array) -> int:
    sizes = np.unique(groups, return_counts=True)[1]
    return int((sizes * (sizes - 1) // 2).sum())


def _unsorted(order: Array) -> float:
    if len(np.unique(order)) < 3:
        return 1.0
    correlation = abs(np.corrcoef(np.arange(len(order)), order)[0, 1])
    by_chance = 3 / np.sqrt(len(order))
    return float(1 - max(0, correlation - by_chance))
