"""A Model's layers as TensorFlow operations, on weights that the caller holds."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from feedbench.models import layers, tf_lstm
from feedbench.models.layers import Model
from feedbench.models.sites import Site, initial_weights, pair, sites

Apply = Callable[[Site, Any, Sequence[Any], int], Any]


class Network:
    def __init__(self, model: Model, *, dropout: bool, on_gpu: bool) -> None:
        self._model, self._dropout, self._dtype = model, dropout, tf.as_dtype(model.precision)
        self._format = (model.layout or "nhwc").upper()
        self._lstm = tf_lstm.with_cudnn if on_gpu else tf_lstm.fused
        if model.xla:
            self._lstm = tf_lstm.as_loop

    def initial(self) -> tuple[list[Any], list[Any]]:
        """The weights that learn, and any other state."""
        return initial_weights(self._model), []

    def outputs(self, x: Any, weights: Sequence[Any], state: Sequence[Any]) -> tuple[Any, Any]:
        """And any penalty that is to be added to the loss."""
        return self.through(self.apply, x, weights), None

    def through(self, apply: Apply, x: Any, weights: Sequence[Any]) -> Any:
        return self._along(sites(self._model), apply, x, iter(weights), x.shape[0])

    def _along(
        self, path: Sequence[Site], apply: Apply, x: Any, weights: Iterator[Any], samples: int
    ) -> Any:
        for site in path:
            if not isinstance(site.layer, layers.Branches):
                x = apply(site, x, [next(weights) for _ in site.weights], samples)
                continue
            ends = [self._along(each, apply, x, weights, samples) for each in site.paths]
            adds = site.layer.join == "add"
            x = sum(ends[1:], ends[0]) if adds else tf.concat(ends, self._format.index("C"))
        return x

    def apply(self, site: Site, x: Any, weights: Sequence[Any], samples: int) -> Any:
        form = self._format
        if isinstance(site.layer, layers.Conv | layers.Dense | layers.Lstm):
            x, *weights = (tf.cast(each, self._dtype) for each in (x, *weights))
        match site.layer:
            case layers.Normalize(mean, deviation):
                if form == "NCHW" and x.shape.rank == 4:
                    x = tf.transpose(tf.cast(x, tf.float32), [0, 3, 1, 2])
                    return (x - np.reshape(mean, (-1, 1, 1))) / np.reshape(deviation, (-1, 1, 1))
                return (tf.cast(x, tf.float32) - mean) / deviation
            case layers.Rescale():
                x = tf.reshape(x if x.dtype == tf.float64 else tf.cast(x, "float32"), [samples, -1])
                x = tf.where(tf.math.is_finite(x), x, tf.zeros_like(x))
                return tf.cast(tf.math.divide_no_nan(x, tf.reduce_max(tf.abs(x))), tf.float32)
            case layers.Embedding(gives="image"):
                return tf.expand_dims(tf.gather(weights[0], x), form.index("C"))
            case layers.Embedding():
                return tf.gather(weights[0], tf.reshape(tf.transpose(x), [-1]))
            case layers.Conv(_, _, padding, stride, bias):
                edges = [[padding * (axis in "HW")] * 2 for axis in form] if padding else "VALID"
                x = tf.nn.conv2d(x, weights[0], stride, edges, form)
                return tf.nn.bias_add(x, weights[1], form) if bias else x
            case layers.BatchNorm(_, epsilon):
                normalize = tf.compat.v1.nn.fused_batch_norm
                return normalize(x, *weights, epsilon=epsilon, data_format=form)[0]
            case layers.MaxPool(size, stride, same):
                return tf.nn.max_pool2d(x, pair(size), stride, "SAME" if same else "VALID", form)
            case layers.GlobalAverage():
                return tf.reduce_mean(x, [form.index("H"), form.index("W")])
            case layers.Dense():
                x = tf.transpose(x, [0, 2, 3, 1]) if form == "NCHW" and x.shape.rank == 4 else x
                x = tf.matmul(tf.reshape(x, [-1, weights[0].shape[0]]), weights[0])
                return tf.nn.bias_add(x, weights[1])
            case layers.Activation(name):
                return getattr(tf.nn, name)(x)
            case layers.Dropout(rate):
                return tf.nn.dropout(x, rate) if self._dropout else x
            case layers.ClippedRelu(ceiling):
                return tf.minimum(tf.nn.relu(x), ceiling)
            case layers.Context(each_side):
                x = tf.pad(tf.transpose(x, [1, 0, 2]), [[each_side] * 2, [0, 0], [0, 0]])
                return tf.transpose(tf.signal.frame(x, 2 * each_side + 1, 1, axis=0), [0, 2, 1, 3])
            case layers.Lstm():
                return self._lstm(tf.reshape(x, [-1, samples, x.shape[-1]]), *weights)
