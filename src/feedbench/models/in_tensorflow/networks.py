"""Runs a Model's layers, or a user's Keras model, on weights that the caller holds.

So one network serves every tower, and a Session's graph too.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from feedbench.errors import FeedbenchError
from feedbench.models import layers, own
from feedbench.models.layers import Model
from feedbench.models.sites import Site, initial_weights, pair, sites

Apply = Callable[[Site, Any, Sequence[Any], int], Any]


class Network:
    def __init__(self, model: Model, *, dropout: bool, on_gpu: bool) -> None:
        self._model, self._dropout, self._dtype = model, dropout, tf.as_dtype(model.precision)
        self._format = (model.layout or "nhwc").upper()
        self._lstm = _cudnn_lstm if on_gpu else _fused_lstm
        if model.xla:
            self._lstm = _looped_lstm

    def initial(self) -> tuple[list[Any], list[Any]]:
        """Returns the first values of the weights that learn, and of any other state."""
        return initial_weights(self._model), []

    def outputs(self, x: Any, weights: Sequence[Any], state: Sequence[Any]) -> tuple[Any, Any]:
        """Returns the model's outputs, and any penalty that is to be added to the loss."""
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


class KerasNetwork:
    def __init__(self, model: Model, x_dtype: Any, *, dropout: bool) -> None:
        keras, self._training = tf.keras, dropout
        if (backend := keras.backend.backend()) != "tensorflow":
            raise FeedbenchError(f"Keras is set to use {backend}. Set KERAS_BACKEND=tensorflow.")
        policy = keras.config.dtype_policy()
        if model.precision != "float32":
            keras.config.set_dtype_policy(f"mixed_{model.precision}")

        def with_weights() -> Any:
            network = own.builder(model, "tensorflow")()
            if isinstance(network, keras.Layer):  # which may make its weights on the first call
                network(tf.zeros([1, *model.input_shape], x_dtype))
            return network

        tf.random.set_seed(own.SEED)
        try:
            with tf.device("/CPU:0"):
                self.keras = own.built(with_weights, keras.Layer, "Keras model")
        finally:
            tf.random.set_seed(None)
            keras.config.set_dtype_policy(policy)
        own.require_weights(len(self.keras.trainable_variables))
        groups = (self.keras.trainable_variables, self.keras.non_trainable_variables)
        self._initial = [[variable.numpy() for variable in group] for group in groups]

    def initial(self) -> tuple[list[Any], list[Any]]:
        return self._initial[0], self._initial[1]

    def outputs(self, x: Any, weights: Sequence[Any], state: Sequence[Any]) -> tuple[Any, Any]:
        """Returns the model's outputs, and its regularisers' penalty.

        It is only for use in a tf.function, which orders the writes.
        """
        values = ([tf.convert_to_tensor(each) for each in group] for group in (weights, state))
        outputs, later, penalties = self.keras.stateless_call(
            *values, x, training=self._training, return_losses=True
        )
        for variable, value in zip(state, later, strict=True):
            variable.assign(value)
        return outputs, sum(tf.cast(each, tf.float32) for each in penalties) if penalties else None


# Each LSTM takes input that is time by sample by feature.
def _fused_lstm(x: Any, kernel: Any, bias: Any) -> Any:
    """Runs the CPU's operator, which has no bfloat16. BlockLSTMV2's gradient mixes up two gates."""
    at_rest, frames = tf.zeros([x.shape[1], bias.shape[0] // 4]), tf.shape(x, tf.int64)[0]
    plain = {"forget_bias": 0, "cell_clip": -1} | dict.fromkeys(("wci", "wcf", "wco"), at_rest[0])
    x, kernel, bias = (tf.cast(each, tf.float32) for each in (x, kernel, bias))
    return tf.raw_ops.BlockLSTM(
        seq_len_max=frames, x=x, cs_prev=at_rest, h_prev=at_rest, w=kernel, b=bias, **plain
    ).h


def _cudnn_lstm(x: Any, kernel: Any, bias: Any) -> Any:
    at_rest = tf.zeros([1, x.shape[1], bias.shape[0] // 4], x.dtype)
    packed = cudnn_parameters(kernel, bias)
    return tf.raw_ops.CudnnRNN(
        input=x, input_h=at_rest, input_c=at_rest, params=packed, rnn_mode="lstm", is_training=True
    ).output


def cudnn_parameters(kernel: Any, bias: Any) -> Any:
    """Packs the input's matrices, the state's, and a bias for each, with forget before cell."""
    units = bias.shape[0] // 4

    def reordered(weight: Any) -> Any:
        entry, cell, forget, output = tf.split(tf.transpose(weight), 4)
        return tf.reshape(tf.concat([entry, forget, cell, output], 0), [-1])

    parts = map(reordered, (kernel[:-units], kernel[-units:], bias))
    return tf.concat([*parts, tf.zeros_like(bias)], 0)


def _looped_lstm(x: Any, kernel: Any, bias: Any) -> Any:
    """Runs the LSTM as a loop, for XLA, which compiles neither fused operator."""
    units = bias.shape[0] // 4
    of_state, at_rest = kernel[-units:], tf.zeros([x.shape[1], units], x.dtype)

    def advance(state: tuple[Any, Any], from_input: Any) -> tuple[Any, Any]:
        entry, cell, forget, output = tf.split(from_input + state[0] @ of_state, 4, axis=1)
        memory = tf.sigmoid(forget) * state[1] + tf.sigmoid(entry) * tf.tanh(cell)
        return tf.sigmoid(output) * tf.tanh(memory), memory

    return tf.scan(advance, tf.tensordot(x, kernel[:-units], 1) + bias, (at_rest, at_rest))[0]
