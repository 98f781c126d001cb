"""Calls a user's `augment`, and holds each result to the shape of the first."""

from collections.abc import Mapping
from typing import Any

from feedbench.data.own import Form
from feedbench.data.source import Array
from feedbench.errors import FeedbenchError
from feedbench.workloads import recipe, reference
from feedbench.workloads.workload import Workload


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
