"""Lowers recipes for speed to libraries that need no framework and release the GIL."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from feedbench.data.own import Form
from feedbench.data.rows import ArraySource
from feedbench.data.source import Array
from feedbench.errors import FeedbenchError
from feedbench.workloads import layout, recipe, reference, words
from feedbench.workloads.on_host.base import BatchPart, Lowering, Samples
from feedbench.workloads.on_host.clips import Clips
from feedbench.workloads.on_host.images import Images
from feedbench.workloads.workload import Workload, targets

ALIGNMENT = 64  # what TensorFlow requires of a tensor's memory


def aligned_bytes(size: int) -> Array:
    memory = np.empty(size + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size]


def empty_batch(
    work: Workload, ids: Array, allocate: Callable[[int], Array] = aligned_bytes
) -> dict[str, Array]:
    """Returns a batch with room for what the recipe makes.

    Its x is aligned, or TensorFlow would copy it.
    """
    shape, dtype = layout.x_shape(work, ids), work.recipe.dtype
    x = allocate(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)
    made = {"y": np.empty(shape, np.int64)} if work.recipe.predicts_next else {}
    return {"id": ids, "x": x, **made, **targets(work, ids)}


def fill_tasks(
    work: Workload, batch: Mapping[str, Array], ids: Array, epoch: int
) -> list[Callable[[], None]]:
    """Returns independent tasks that together write these samples into an empty batch."""
    how = lowering(work)
    size = how.at_once(ids, prepared=False)
    return [partial(how.load, part) for _, part in parts(work, batch, ids, epoch, size)]


def parts(
    work: Workload, batch: Mapping[str, Array], ids: Array, epoch: int, size: int
) -> Iterator[tuple[slice, BatchPart]]:
    """Cuts a batch into parts of `size` samples, and yields each with its slice."""
    drawn = work.draws(ids, epoch)
    by_sample = zip(*(values.tolist() for values in drawn.values()), strict=True)
    draws = [dict(zip(drawn, values, strict=True)) for values in by_sample] or [{}] * len(ids)
    for start in range(0, len(ids), size):
        run = slice(start, start + size)
        yield run, BatchPart(ids[run], batch["x"][run], batch["y"][run], draws[run])


def lowering(work: Workload) -> Lowering:
    by_kind: dict[str, type[Lowering]] = {"image": Images, "clip": Clips, "own": _Own}
    return by_kind.get(work.source.kind, _Rows)(work)


class _Rows(Lowering):
    def at_once(self, ids: Array, *, prepared: bool) -> int:
        return len(ids)

    def prepared(self, ids: Array) -> Samples:
        assert isinstance(self.work.source, ArraySource)
        rows = self.work.source.array.take(ids, axis=0)
        if rule := recipe.find(recipe.Tokenize, self.work.recipe.before_cache):
            return words.tokenize(np.empty((len(ids), rule.length), np.int32), rows, rule)
        return rows

    def finish(self, part: BatchPart, samples: Samples) -> None:
        x, rows = part.x, np.asarray(samples)
        match self.work.recipe.operations[-1]:
            case recipe.ToFloat(full_scale):
                np.multiply(rows.reshape(x.shape), np.float32(1 / full_scale), out=x)
            case recipe.NextTokens(first):
                rows = rows.astype(np.int32) - first
                x[...], part.y[...] = rows[:, :-1], rows[:, 1:]
            case _:
                x[...] = rows


class _Own(Lowering):
    def at_once(self, ids: Array, *, prepared: bool) -> int:
        return len(ids) if prepared and not self.work.recipe.after_cache else 1

    def prepared(self, ids: Array) -> Samples:
        return list(map(self.work.source.sample, ids.tolist()))

    def finish(self, part: BatchPart, samples: Samples) -> None:
        for out, row, draws, sample in zip(
            part.x, part.ids.tolist(), part.draws, samples, strict=True
        ):
            out[...] = augmented(self.work, row, sample, draws)


def augmented(work: Workload, row: int, sample: Array, draws: Mapping[str, Any]) -> Array:
    """Applies a user's `augment`, if there is one, and holds it to the form of its first result."""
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
