"""A Model's loss in TensorFlow."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from feedbench.models import own
from feedbench.models.layers import Model


def mean_loss(model: Model, outputs: Any, batch: Mapping[str, Any]) -> Any:
    y = batch["y"]
    if model.builders:
        own.require_fit(model, outputs, y.shape)
    outputs = tf.cast(outputs, tf.float32)
    match model.loss:
        case "ctc":
            return tf.reduce_mean(_ctc(outputs, batch))
        case "squares":
            return tf.reduce_mean(tf.square(tf.reshape(outputs, tf.shape(y)) - y))
        case "classes-by-time":
            y = tf.reshape(tf.transpose(y), [-1])
    return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, outputs))


def _ctc(logits: Any, batch: Mapping[str, Any]) -> Any:
    y, frames = tf.cast(batch["y"], tf.int32), tf.cast(batch["x_len"], tf.int32)
    spoken = tf.sequence_mask(batch["y_len"], tf.shape(y, tf.int64)[1])
    # A doubled letter needs a blank between. A clip too short for its text counts as no loss.
    doubled = tf.math.count_nonzero(spoken[:, 1:] & tf.equal(y[:, 1:], y[:, :-1]), axis=1)
    fits = batch["y_len"] + doubled <= batch["x_len"]
    places = tf.where(spoken & (fits[:, None] | (tf.range(tf.shape(y)[1]) < 1)))
    text = tf.SparseTensor(places, tf.gather_nd(y, places), tf.shape(y, tf.int64))
    by_time = tf.reshape(logits, [-1, y.shape[0], logits.shape[-1]])
    losses = tf.compat.v1.nn.ctc_loss(text, by_time, frames)
    return tf.where(fits, losses / tf.cast(frames, tf.float32), 0.0)
