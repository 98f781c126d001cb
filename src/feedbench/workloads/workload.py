"""A Workload is a source of samples, the recipe applied to each, a model and a batch size."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from feedbench.data.source import Array, ArraySource, ClipSource, Source
from feedbench.errors import FeedbenchError, require_count
from feedbench.models.layers import Model
from feedbench.units import plural
from feedbench.workloads import buckets, draws, filters, layout, reference
from feedbench.workloads.recipe import Recipe, Tokenize, find, mfcc_of


@dataclass(frozen=True)
class Pace:
    """How long a step takes on a GPU."""

    step_ms: float
    batch_size: int
    known_from: str | None  # "published for ...", or None if it is assumed


@dataclass(frozen=True, eq=False)
class Workload:
    """Made only by `feedbench.workload` and `feedbench.define_workload`.

    A sample's id is its position in `source`. The fields after that one are internal.
    """

    name: str
    batch_size: int
    seed: int
    source: Source
    recipe: Recipe = field(repr=False)
    model: Model = field(repr=False)
    pace: Pace = field(repr=False)
    has_model: bool = field(default=True, repr=False)  # or only a stand-in, for the loss check
    skips_bad: bool = field(default=False, repr=False)
    is_evaluation: bool = field(default=False, repr=False)  # as `evaluation.of` makes it

    def __len__(self) -> int:
        return len(self.source)

    def __dir__(self) -> list[str]:
        internal = {each.name for each in fields(self) if not each.repr}
        return [name for name in super().__dir__() if name not in internal]

    @property
    def vocabulary(self) -> dict[bytes, int] | None:
        """Each word's token, where texts are tokenised."""
        rule = find(Tokenize, self.recipe.operations)
        return dict(rule.numbers) if rule else None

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
        order = _order(self, epoch, world, shuffle)
        require_rank(rank, world)
        return order[:, rank]

    def draws(self, ids: ArrayLike, epoch: int) -> dict[str, Array]:
        """The recipe's random numbers for these samples in this epoch, by name."""
        require_count("epoch", epoch, minimum=0)
        bounds, samples = self.recipe.draw_bounds, np.asarray(ids).astype(np.uint64)
        if not bounds:
            return {}
        if self.is_evaluation:
            middles = draws.middles(bounds).items()
            return {name: np.full(samples.shape, middle, np.int32) for name, middle in middles}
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
                source.sample(row),
                {name: int(values[position]) for name, values in drawn.items()},
            )
            for position, row in enumerate(rows)
        ]
        x = layout.padded(samples)
        if self.recipe.predicts_next:
            return {"id": rows, "x": x[:, :-1].copy(), "y": x[:, 1:].astype(np.int64)}
        return {"id": rows, "x": x, **layout.targets(self, rows)}


def _order(work: Workload, epoch: int, world: int, shuffle: bool) -> Array:
    """Ids by step and replica."""
    steps, global_batch = work.steps_per_epoch(world), world * work.batch_size
    random = np.random.default_rng([work.seed, epoch]) if shuffle else None
    if work.lengths is not None:
        order = buckets.global_batches(work.lengths, global_batch, random)
    else:
        order = random.permutation(len(work)) if random else np.arange(len(work))
        order = order[: steps * global_batch]
    return order.reshape(steps, world, -1)


def left_over(work: Workload, epoch: int, world: int, shuffle: bool) -> Array:
    """The ids that no replica gets in this epoch."""
    if work.is_evaluation:
        return np.arange(0)
    is_left = np.ones(len(work), bool)
    is_left[_order(work, epoch, world, shuffle)] = False
    return np.flatnonzero(is_left)


def resized(work: Workload, samples: int) -> Workload:
    return work if samples == len(work) else taken(work, rows_for(samples, len(work)))


def rows_for(samples: int, stored: int) -> Array:
    """The source tiled, or an evenly spread part of it, so that every class keeps its share."""
    copies, rest = divmod(samples, stored)
    spread = np.arange(rest) * stored // max(rest, 1)
    return np.concatenate([np.arange(copies * stored) % stored, spread])


def taken(work: Workload, rows: Array) -> Workload:
    return replace(work, source=work.source.take(rows))


def only_gathers(work: Workload) -> bool:
    """Whether a batch is just rows of numbers that are in memory already."""
    array = work.source.array if isinstance(work.source, ArraySource) else None
    return isinstance(array, np.ndarray) and array.dtype != object


def require_rank(rank: int, world: int) -> None:
    require_count("rank", rank, minimum=0)
    if rank >= world:
        raise FeedbenchError(f"rank must be below world ({world}), not {rank}.")
