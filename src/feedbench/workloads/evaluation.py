"""Plans evaluation: every sample once over all ranks, in a fixed order, with nothing random."""

from dataclasses import replace

import numpy as np

from feedbench.data.own import Form, OwnSource
from feedbench.data.source import Array
from feedbench.errors import FeedbenchError
from feedbench.units import plural
from feedbench.workloads import buckets, recipe
from feedbench.workloads.workload import Workload

_RESIZED_OVER_CROPPED = 256 / 224  # as is usual on ImageNet


def of(work: Workload) -> Workload:
    """Returns a workload of the same samples, whose recipe draws nothing.

    Crops and flips stay in the recipe, and `Workload.draws` holds them at the centre, unflipped.
    A cache is keyed by `before_cache`, so it is shared with training only where that is the same.
    """
    if isinstance(work.source, OwnSource):
        work.source.rehearse()
    if augment := recipe.find(recipe.Augment, work.recipe.after_cache):
        work = _unaugmented(work, augment)
    before, after = list(work.recipe.before_cache), list[recipe.Operation]()
    for operation in work.recipe.after_cache:
        if isinstance(operation, recipe.RandomResizedCrop):
            before.append(recipe.ResizeAndCenterCrop(round(operation.size * _RESIZED_OVER_CROPPED)))
            after.append(recipe.RandomCrop(operation.size))
        elif not isinstance(operation, recipe.RandomTimeMask):
            after.append(operation)
    return replace(work, recipe=recipe.Recipe(tuple(before), tuple(after)), is_evaluation=True)


def share(work: Workload, rank: int, world: int) -> Array:
    """Returns one rank's ids. Clips go shortest first, so that a batch is little padded."""
    order = np.arange(len(work)) if work.lengths is None else buckets.by_length(work.lengths)
    if work.source.needs_streaming:  # or every rank would read every block
        return np.array_split(order, world)[rank]
    return order[rank::world]


def edges(work: Workload, rank: int, world: int) -> Array:
    """Returns where each batch starts in a rank's share, and where the last one ends.

    Shares differ by one sample at most. A rank that would then have a batch fewer than the others
    splits its last one, so that a collective in every step does not hang.
    """
    if len(work) < world:
        raise FeedbenchError(
            f"{work.source.origin} has {plural(len(work), 'sample')}, too few for "
            f"{plural(world, 'replica')}. Evaluate on one of them, with world=1."
        )
    samples = len(range(rank, len(work), world))
    steps = min(samples, -(-len(work) // (world * work.batch_size)))
    numbers = np.arange(steps + 1)
    return np.minimum(numbers * work.batch_size, samples - steps + numbers)


def _unaugmented(work: Workload, augment: recipe.Augment) -> Workload:
    """Leaves out `augment`, and holds what `load` gives to the form that the model trains on."""
    source, (loaded,) = work.source, work.recipe.before_cache
    assert isinstance(source, OwnSource) and isinstance(loaded, recipe.Loaded)
    form, first = Form(augment.shape, augment.dtype), source.sample(0)
    if form.misfit(first):
        raise FeedbenchError(
            f"Evaluation leaves out `augment`, which turns {first.dtype} of shape {first.shape} "
            f"into the {form.dtype} of shape {form.shape} that the model takes. Define the "
            "workload to evaluate with no `augment`, and with a `load` that gives such arrays."
        )
    steps = recipe.Recipe((replace(loaded, shape=form.shape),), ())
    return replace(work, source=replace(source, form=form), recipe=steps)
