"""A user's own tf.data builder, which caches at a path of its own."""


def build(work, rank, world, shuffle, first_epoch, epochs, path):
    import tensorflow as tf

    rows = tf.constant(work.source.array.reshape(len(work), -1))
    samples = tf.data.Dataset.range(len(work)).shard(world, rank)
    samples = samples.map(lambda n: (n, tf.cast(rows[n], tf.float32) / 255)).cache(f"{path}{rank}")
    if shuffle:
        samples = samples.shuffle(len(work))
    batches = samples.batch(work.batch_size, drop_remainder=True).repeat(epochs)
    return batches.map(lambda n, x: {"id": n, "x": x, "y": tf.gather(work.source.labels, n)})
