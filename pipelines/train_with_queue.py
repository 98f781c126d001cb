"""Train in a Session from a FIFOQueue. Its threads run inside the `with` block."""

import tensorflow as tf

import feedbench as fb

source = fb.pipelines.queue(fb.workload("fcn5", batch_size=256), prefetch=4)

with source.graph.as_default(), tf.compat.v1.Session() as session:
    weights = tf.Variable(tf.zeros([784, 10]))
    each = tf.nn.sparse_softmax_cross_entropy_with_logits(
        source.batch["y"], source.batch["x"] @ weights
    )
    loss = tf.reduce_mean(each)
    train = tf.compat.v1.train.MomentumOptimizer(0.02, 0.9).minimize(loss)
    session.run(tf.compat.v1.global_variables_initializer())

    for epoch in range(2):
        with source.running(session) as steps:  # the feeds are empty: the graph dequeues
            total = sum(session.run([loss, train])[0] for _ in steps)
        print(f"epoch {epoch}: loss {total / len(source):.3f}")
