"""Groups samples by length, so that batches are little padded and replicas' steps are alike."""

import numpy as np

from feedbench.data.source import Array

_MOST_BUCKETS = 10
_FEWEST_BATCHES_IN_A_BUCKET = 4  # or batch-mates could hardly be parted between epochs


def bucket_of_each(lengths: Array, global_batch: int) -> Array:
    """Returns each sample's bucket.

    A bucket is whole global batches, and what is left over joins the shortest.
    """
    steps, left_over = divmod(len(lengths), global_batch)
    count = min(_MOST_BUCKETS, max(1, steps // _FEWEST_BATCHES_IN_A_BUCKET))
    buckets = np.empty(len(lengths), np.int64)
    batch_of_place = (np.arange(len(lengths)) - left_over).clip(0) // global_batch
    buckets[by_length(lengths)] = batch_of_place * count // steps
    return buckets


def by_length(lengths: Array) -> Array:
    return np.argsort(lengths, kind="stable")


def global_batches(lengths: Array, global_batch: int, random: np.random.Generator | None) -> Array:
    """Returns ids, a row a step: shortest first, or else mixed within buckets and then by step."""
    order = by_length(lengths)
    if random:
        order = random.permutation(len(lengths))
        order = order[np.argsort(bucket_of_each(lengths, global_batch)[order], kind="stable")]
    steps = order[len(order) % global_batch :].reshape(-1, global_batch)
    return random.permutation(steps) if random else steps
