"""Works out the order in which a stream delivers its ids, without reading anything."""

import numpy as np

from feedbench.data import blocks
from feedbench.data.source import Array
from feedbench.workloads.workload import Workload


def batch_ids(work: Workload, epoch: int, rank: int, world: int, lanes: int, buffer: int) -> Array:
    """Returns one replica's ids for one epoch, a row a batch. No two replicas share an id.

    Its lanes take turns to make a batch, and share a shuffle buffer of `buffer` samples.
    """
    steps, size = work.steps_per_epoch(world), work.batch_size
    random = np.random.default_rng([work.seed, epoch])
    own = in_shuffled_blocks(work, steps * size * world, random).reshape(world, -1)[rank]
    batches = np.empty((steps, size), np.int64)
    for lane in range(min(lanes, steps)):
        turns = batches[lane::lanes]
        arriving, own = own[: turns.size], own[turns.size :]
        random = np.random.default_rng([work.seed, epoch, 1 + rank, lane])
        turns[...] = through_buffer(arriving, -(-buffer // lanes), random).reshape(-1, size)
    return batches


def in_shuffled_blocks(work: Workload, count: int, random: np.random.Generator) -> Array:
    """Returns `count` ids, block by block in a shuffled order.

    Those that it leaves out are drawn at random, since the end of the last block could be the same
    samples in every epoch.
    """
    assert work.source.blocks is not None
    bounds = blocks.edges(work.source.blocks)
    shuffled = random.permutation(len(bounds) - 1)
    sizes = np.diff(bounds)[shuffled]
    ids = np.repeat(bounds[shuffled] - (np.cumsum(sizes) - sizes), sizes) + np.arange(len(work))
    return np.delete(ids, random.choice(len(ids), len(ids) - count, replace=False))


def through_buffer(arriving: Array, buffer: int, random: np.random.Generator) -> Array:
    """Returns ids as they leave a shuffle buffer, where each new one displaces one at random."""
    buffer = min(buffer, len(arriving))
    # Each id is given a slot, and the last ids are followed by one more round to empty them all.
    taken = random.integers(buffer, size=len(arriving) - buffer)
    slots = np.concatenate([np.arange(buffer), taken, random.permutation(buffer)])
    by_slot = np.argsort(slots, kind="stable")
    displaced = np.empty_like(by_slot)
    displaced[by_slot[1:]] = by_slot[:-1]
    return arriving[displaced[buffer:]]
