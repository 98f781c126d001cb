"""Train a linear classifier in a Session, feeding each batch through placeholders."""

import tensorflow as tf

import feedbench as fb

v1 = tf.compat.v1
work = fb.workload("fcn5", batch_size=256)

with tf.Graph().as_default():
    source = fb.pipelines.feed_dict(work)
    logits = source.batch["x"] @ tf.Variable(tf.zeros([784, 10]))
    loss = v1.losses.sparse_softmax_cross_entropy(source.batch["y"], logits)
    train = v1.train.GradientDescentOptimizer(0.1).minimize(loss)

    with v1.Session() as session:
        session.run(v1.global_variables_initializer())
        for epoch in range(2):
            with source.running(session) as feeds:
                losses = [session.run([loss, train], feed)[0] for feed in feeds]
            print(f"epoch {epoch}: loss {sum(losses) / len(losses):.3f}")
