"""Holds a user's `load` to one result for each sample, and `augment` to the shape of its first."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from feedbench.data.own import Form, OwnSource
from feedbench.data.source import Array
from feedbench.errors import FeedbenchError
from feedbench.workloads import recipe, reference
from feedbench.workloads.workload import Workload


def for_a_cache(work: Workload) -> Workload:
    """The workload to fill a cache from, which refuses a sample that is random."""
    source = work.source
    return replace(work, source=source.for_a_cache()) if isinstance(source, OwnSource) else work


def augmented(work: Workload, row: int, sample: Array, draws: Mapping[str, Any]) -> Array:
    if not (augment := recipe.find(recipe.Augment, work.recipe.after_cache)):
        return sample
    try:
        sample = reference.apply([augment], sample, draws)
    except Exception as error:
        raise FeedbenchError(
            f"`augment` raised {type(error).__name__} for {work.source.name_of(row)}: {error}"
        ) from error
    if misfit := Form(augment.shape, augment.dtype).misfit(sample):
        raise FeedbenchError(
            f"For {work.source.name_of(row)}, `augment` gave {misfit}. Make them alike."
        )
    return sample
