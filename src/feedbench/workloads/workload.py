"""Defines the Workload, the order of its samples and their random draws."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from feedbench.data import blocks
from feedbench.data.encoded import ClipSource
from feedbench.data.own import OwnSource
from feedbench.data.rows import ArraySource
from feedbench.data.source import Array, Source
from feedbench.errors import FeedbenchError, require_count
from feedbench.models.layers import Model
from feedbench.units import plural
from feedbench.workloads import buckets, filters, reference
from feedbench.workloads.named import StepTime
from feedbench.workloads.recipe import Recipe, Tokenize, find, mfcc_of

# SplitMix64's increment and finaliser (Steele, Lea and Flood, 2014).
_GAMMA = 0x9E3779B97F4A7C15
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
_LAST_SHIFT = 31


@dataclass(frozen=True, eq=False)
class Workload:
    """A Workload is a source of samples, the recipe applied to each, a model and a batch size.

    Only `feedbench.workload` and `feedbench.define_workload` make one. A sample's id is its
    position in `source`. The fields after that one are internal.
    """

    name: str
    batch_size: int
    seed: int
    source: Source
    recipe: Recipe = field(repr=False)
    model: Model = field(repr=False)
    step_time: StepTime = field(repr=False)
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
        """Returns each word's token, or None if the workload does not tokenise texts."""
        rule = find(Tokenize, self.recipe.operations)
        return dict(rule.numbers) if rule else None

    @cached_property
    def lengths(self) -> Array | None:
        """Returns each sample's `x_len`, from its header, or None if all have one shape."""
        if not isinstance(self.source, ClipSource):
            return None
        samples = [filters.resampled_length(h.samples, h.rate) for h in self.source.headers()]
        frames: Array = mfcc_of(self.recipe.operations).frames(np.array(samples, np.int64))
        return frames

    def steps_per_epoch(self, world: int = 1) -> int:
        """Returns the batches that each replica gets. What fills no global batch is dropped."""
        require_count("world", world)
        steps = len(self) // (self.batch_size * world)
        if not steps:
            raise FeedbenchError(
                f"{self.source.origin} has {plural(len(self), 'sample')}, too few for a batch of "
                f"{self.batch_size:,} on {plural(world, 'replica')}. Use a smaller batch size."
            )
        return steps

    def batch_ids(self, epoch: int, rank: int = 0, world: int = 1, shuffle: bool = True) -> Array:
        """Returns one replica's ids for one epoch, a row a batch. No two replicas share an id."""
        require_count("epoch", epoch, minimum=0)
        order = _order(self, epoch, world, shuffle)
        require_rank(rank, world)
        return order[:, rank]

    def draws(self, ids: ArrayLike, epoch: int) -> dict[str, Array]:
        """Returns the recipe's random numbers for these samples in this epoch, by name.

        They depend only on the seed, the epoch and the id, so all pipelines agree on them.
        """
        require_count("epoch", epoch, minimum=0)
        bounds, samples = self.recipe.draw_bounds, np.asarray(ids).astype(np.uint64)
        if not bounds:
            return {}
        if self.is_evaluation:
            middles = self.recipe.middle_draws.items()
            return {name: np.full(samples.shape, middle, np.int32) for name, middle in middles}
        keys = stream_keys(self.seed, len(bounds))
        bits = random_bits(keys, np.array([epoch], np.uint64), samples[..., None])
        return {
            name: (bits[..., stream] % np.uint64(bound)).astype(np.int32)
            for stream, (name, bound) in enumerate(bounds.items())
        }

    def reference(self, ids: ArrayLike, epoch: int) -> dict[str, Array]:
        """Returns the batch that any pipeline must deliver for these ids and epoch. It is slow."""
        rows = np.asarray(ids, dtype=np.int64)
        source, drawn = self.source.prefetched(rows), self.draws(rows, epoch)
        samples = [
            reference.apply(
                self.recipe.operations,
                np.asarray(source.decode(row)) if source.kind == "image" else source.sample(row),
                {name: int(values[position]) for name, values in drawn.items()},
            )
            for position, row in enumerate(rows)
        ]
        x = _padded(samples)
        if self.recipe.predicts_next:
            return {"id": rows, "x": x[:, :-1].copy(), "y": x[:, 1:].astype(np.int64)}
        return {"id": rows, "x": x, **targets(self, rows)}


def _order(work: Workload, epoch: int, world: int, shuffle: bool) -> Array:
    """Returns an epoch's ids, by step and replica."""
    steps, global_batch = work.steps_per_epoch(world), world * work.batch_size
    random = np.random.default_rng([work.seed, epoch]) if shuffle else None
    if work.lengths is not None:
        order = buckets.global_batches(work.lengths, global_batch, random)
    else:
        order = random.permutation(len(work)) if random else np.arange(len(work))
        order = order[: steps * global_batch]
    return order.reshape(steps, world, -1)


def left_over(work: Workload, epoch: int, world: int, shuffle: bool) -> Array:
    """Returns the ids that no replica gets in this epoch."""
    if work.is_evaluation:
        return np.arange(0)
    is_left = np.ones(len(work), bool)
    is_left[_order(work, epoch, world, shuffle)] = False
    return np.flatnonzero(is_left)


def resized(work: Workload, samples: int, pieces: int = 1) -> Workload:
    """Returns the workload with its source tiled or thinned to this many samples."""
    if samples == len(work):
        return work
    return taken(work, rows_for(samples, len(work), work.source.blocks, pieces))


def rows_for(samples: int, stored: int, of_blocks: Array | None = None, pieces: int = 1) -> Array:
    """Returns rows that tile the source or thin it evenly, so every class keeps its share.

    A source with blocks is thinned to whole ones, or a stream would read far more than it uses.
    They are cut short only to make at least `pieces`.
    """
    copies, rest = divmod(samples, stored)
    if of_blocks is None or (spread := blocks.subset(of_blocks, rest, pieces)) is None:
        spread = np.arange(rest) * stored // max(rest, 1)
    return np.concatenate([np.arange(copies * stored) % stored, spread])


def taken(work: Workload, rows: Array) -> Workload:
    return replace(work, source=work.source.take(rows))


def prefetched(work: Workload) -> Workload:
    """Returns a small workload with its samples at hand, if reading them at random is slow."""
    return replace(work, source=work.source.prefetched(np.arange(len(work))))


def only_gathers(work: Workload) -> bool:
    """Returns whether a batch is just rows of numbers that are in memory already."""
    array = work.source.array if isinstance(work.source, ArraySource) else None
    return isinstance(array, np.ndarray) and array.dtype != object


def require_rank(rank: int, world: int) -> None:
    require_count("rank", rank, minimum=0)
    if rank >= world:
        raise FeedbenchError(f"rank must be below world ({world}), not {rank}.")


def targets(work: Workload, ids: Array) -> dict[str, Array]:
    """Returns the keys of a batch that need no decoding: its labels and any lengths."""
    if work.recipe.predicts_next:
        return {}
    labels = work.source.labels[ids]
    if work.lengths is None:
        return {"y": labels}
    lengths = labels.lengths
    places = np.arange(lengths.max())
    is_filled = places < lengths[:, None]
    y = np.zeros(is_filled.shape, np.int64)
    y[is_filled] = labels.values[(labels.starts[:, None].astype(np.int64) + places)[is_filled]]
    return {"y": y, "x_len": work.lengths[ids], "y_len": lengths}


def for_a_cache(work: Workload) -> Workload:
    """Returns the workload to fill a cache from, which refuses a user's sample that is random."""
    source = work.source
    return replace(work, source=source.for_a_cache()) if isinstance(source, OwnSource) else work


def stream_keys(seed: int, count: int) -> Array:
    """Returns one key for each of a recipe's draws."""
    return np.random.SeedSequence(seed).generate_state(count, np.uint64)


def random_bits(
    keys: Any,
    epoch: Any,
    ids: Any,
    shift_right: Callable[[Any, Any], Any] = np.right_shift,
    xor: Callable[[Any, Any], Any] = np.bitwise_xor,
) -> Any:
    """Returns 64 random bits for each key and id, in NumPy or with a framework's bit operations."""
    bits = keys + (epoch * np.uint64(1 << 40) + ids) * np.uint64(_GAMMA)
    for shift, multiplier in _ROUNDS:
        bits = xor(bits, shift_right(bits, np.uint64(shift))) * np.uint64(multiplier)
    return xor(bits, shift_right(bits, np.uint64(_LAST_SHIFT)))


def _padded(samples: list[Array]) -> Array:
    """Stacks samples, with zeros after each up to the longest."""
    first = samples[0]
    stacked = np.zeros((len(samples), max(map(len, samples)), *first.shape[1:]), first.dtype)
    for row, sample in zip(stacked, samples, strict=True):
        row[: len(sample)] = sample
    return stacked
