"""A Workload is a source of samples, the recipe applied to each, a model and a batch size."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from feedbench.data.source import Array, ClipSource, FileSource, Source
from feedbench.errors import FeedbenchError, plural, require_count
from feedbench.models.layers import Model
from feedbench.workloads import buckets, draws, filters, layout, reference
from feedbench.workloads.recipe import Recipe, mfcc_of


@dataclass(frozen=True, eq=False)
class Workload:
    """Made by `feedbench.workload`. A sample's id is its position in `source`.

    `source` has `labels`, and either `array` or `paths`. `recipe` and `model` are internal.
    """

    name: str
    batch_size: int
    seed: int
    source: Source
    recipe: Recipe = field(repr=False)
    model: Model = field(repr=False)

    def __len__(self) -> int:
        return len(self.source.labels)

    @cached_property
    def lengths(self) -> Array | None:
        """Each sample's `x_len`, from its file's header. None where all samples have one shape."""
        if not isinstance(self.source, ClipSource):
            return None
        samples = [filters.resampled_length(h.samples, h.rate) for h in self.source.headers()]
        frames: Array = mfcc_of(self.recipe.operations).frames(np.array(samples, np.int64))
        return frames

    def steps_per_epoch(self, world: int = 1) -> int:
        """Batches for each of `world` replicas; what does not fill a global batch is dropped."""
        require_count("world", world)
        steps = len(self) // (self.batch_size * world)
        if not steps:
            raise FeedbenchError(
                f"{self.source.origin} has {plural(len(self), 'sample')}, too few for a batch of "
                f"{self.batch_size:,} on {plural(world, 'replica')}. Use a smaller batch size."
            )
        return steps

    def batch_ids(self, epoch: int, rank: int = 0, world: int = 1, shuffle: bool = True) -> Array:
        """One replica's ids for one epoch, a row a batch. No two replicas share an id."""
        require_count("epoch", epoch, minimum=0)
        steps = self.steps_per_epoch(world)
        require_rank(rank, world)
        random = np.random.default_rng([self.seed, epoch]) if shuffle else None
        global_batch = world * self.batch_size
        if self.lengths is not None:
            order = buckets.global_batches(self.lengths, global_batch, random)
        else:
            order = random.permutation(len(self)) if random else np.arange(len(self))
            order = order[: steps * global_batch]
        return order.reshape(steps, world, -1)[:, rank]

    def draws(self, ids: ArrayLike, epoch: int) -> dict[str, Array]:
        """The recipe's random numbers for these samples in this epoch, by name."""
        require_count("epoch", epoch, minimum=0)
        bounds, samples = self.recipe.draw_bounds, np.asarray(ids).astype(np.uint64)
        if not bounds:
            return {}
        keys = draws.stream_keys(self.seed, len(bounds))
        bits = draws.random_bits(keys, np.array([epoch], np.uint64), samples[..., None])
        return {
            name: (bits[..., stream] % np.uint64(bound)).astype(np.int32)
            for stream, (name, bound) in enumerate(bounds.items())
        }

    def reference(self, ids: ArrayLike, epoch: int) -> dict[str, Array]:
        """The batch that any pipeline must deliver for these ids in this epoch. It is slow."""
        rows, source = np.asarray(ids, dtype=np.int64), self.source
        drawn = self.draws(rows, epoch)
        samples = [
            reference.apply(
                self.recipe.operations,
                source.paths[row] if isinstance(source, FileSource) else source.array[row],
                {name: int(values[position]) for name, values in drawn.items()},
            )
            for position, row in enumerate(rows)
        ]
        return {"id": rows, "x": layout.padded(samples), **layout.targets(self, rows)}


def resized(work: Workload, samples: int) -> Workload:
    """The source tiled, or an evenly spread part of it, so that every class keeps its share."""
    if samples == len(work):
        return work
    copies, rest = divmod(samples, len(work))
    spread = np.arange(rest) * len(work) // max(rest, 1)
    rows = np.concatenate([np.tile(np.arange(len(work)), copies), spread])
    return replace(work, source=work.source.take(rows))


def require_rank(rank: int, world: int) -> None:
    require_count("rank", rank, minimum=0)
    if rank >= world:
        raise FeedbenchError(f"rank must be below world ({world}), not {rank}.")
