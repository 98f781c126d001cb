"""Users' own tf.data builders, with caches of their own."""

import feedbench as fb


def shard_of(work, rank, world):
    import tensorflow as tf

    rows = tf.constant(work.source.array.reshape(len(work), -1))
    ids = tf.data.Dataset.range(len(work)).shard(world, rank)
    return ids.map(lambda n: (n, tf.cast(rows[n], tf.float32) / 255))


def batches_of(work, samples, shuffle):
    import tensorflow as tf

    samples = samples.shuffle(10**5) if shuffle else samples
    batches = samples.batch(work.batch_size, drop_remainder=True)
    return batches.map(lambda n, x: {"id": n, "x": x, "y": tf.gather(work.source.labels, n)})


def build(work, rank, world, shuffle, first_epoch, epochs, path):
    samples = shard_of(work, rank, world)
    samples.take(3).cache(f"{path}-validation")  # made, and never read
    return batches_of(work, samples.cache(str(path)), shuffle).repeat(epochs)


def rebuilt_each_epoch(work, rank, world, shuffle, first_epoch, epochs, memory):
    for _ in range(epochs):
        samples = shard_of(work, rank, world)
        samples = samples.cache() if memory else fb.cached(samples, files=[])
        yield from batches_of(work, samples, shuffle)


def repeated_into_a_large_buffer(work, rank, world, shuffle, first_epoch, epochs):
    return batches_of(work, shard_of(work, rank, world).repeat(epochs).cache(), shuffle)
