"""Train in a tf.function from photos that are decoded once into a cache on disk."""

import tensorflow as tf

import feedbench as fb

work = fb.workload("alexnet", batch_size=50)
dataset = fb.pipelines.datasets_disk(work, shuffle_batches=10)
weights = tf.Variable(tf.zeros([3, work.source.classes]))


@tf.function
def step(images, labels):
    colours = tf.reduce_mean(tf.cast(images, tf.float32), axis=(1, 2)) / 64 - 2
    with tf.GradientTape() as tape:
        each = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, colours @ weights)
        loss = tf.reduce_mean(each)
    weights.assign_sub(tape.gradient(loss, weights))
    return loss


for epoch in range(2):
    total = sum(float(step(batch["x"], batch["y"])) for batch in dataset)
    print(f"epoch {epoch}: loss {total / len(dataset):.3f}")
