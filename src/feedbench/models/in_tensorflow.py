"""A Model in TensorFlow, as towers. It works in a Session's graph and inside tf.function."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from feedbench.models import layers
from feedbench.models.layers import Model


class Towers:
    """One copy of the weights on each device, kept equal by averaging the gradients."""

    def __init__(self, model: Model, devices: Sequence[str], *, dropout: bool = True) -> None:
        self._model, self._devices, self._dropout = model, devices, dropout
        initial = model.initial_weights()
        self._initial_feed: dict[Any, Any] = {}
        if not tf.executing_eagerly():
            # As constants, the weights would be copied each time the graph is optimised.
            holders = [tf.compat.v1.placeholder(tf.float32, array.shape) for array in initial]
            self._initial_feed, initial = dict(zip(holders, initial, strict=True)), holders
        self._weights, self._velocities = [], []
        for device in devices:
            with tf.device(device):
                self._weights.append([tf.Variable(array) for array in initial])
                self._velocities.append([tf.Variable(tf.zeros(array.shape)) for array in initial])

    def initialize(self, session: Any) -> None:
        variables = [variable for tower in self._weights + self._velocities for variable in tower]
        session.run([variable.initializer for variable in variables], self._initial_feed)
        self._initial_feed = {}

    def step(
        self,
        batches: Sequence[Mapping[str, Any]],
        *,
        across: Callable[[list[Any]], Any] = list,
        alone: bool = False,
    ) -> Any:
        """Trains on one batch a tower. The mean loss is ready once every tower is updated.

        `across` averages gradients over other processes. `alone` leaves out every exchange.
        """
        losses, gradients = [], []
        for device, weights, batch in zip(self._devices, self._weights, batches, strict=True):
            with tf.device(device):
                with tf.GradientTape() as tape:
                    logits = self._logits(batch["x"], weights)
                    each = _ctc if self._model.reads_sequences else _cross_entropy
                    loss = tf.reduce_mean(each(logits, batch))
                losses.append(loss)
                gradients.append(tape.gradient(loss, weights))
        if not alone:
            by_weight = enumerate(zip(*gradients, strict=True))
            gradients = [across([self._mean(parts, n) for n, parts in by_weight])] * len(losses)
        for tower, device in enumerate(self._devices):
            with tf.device(device), tf.control_dependencies(self._update(tower, gradients[tower])):
                losses[tower] = tf.identity(losses[tower])
        return self._mean(losses, 0)

    def _mean(self, parts: Sequence[Any], turn: int) -> Any:
        if len(parts) == 1:
            return parts[0]
        # Devices take turns, so that no one link carries every gradient.
        with tf.device(self._devices[turn % len(parts)]):
            return tf.add_n(parts) / len(parts)

    def _update(self, tower: int, gradients: Sequence[Any]) -> list[Any]:
        # Updates are in place, so none may start while a gradient still reads the weights.
        with tf.control_dependencies(gradients):
            updates = [
                tf.raw_ops.ResourceApplyMomentum(
                    var=weight.handle,
                    accum=velocity.handle,
                    lr=self._model.learning_rate,
                    grad=gradient,
                    momentum=self._model.momentum,
                )
                for weight, velocity, gradient in zip(
                    self._weights[tower], self._velocities[tower], gradients, strict=True
                )
            ]
        return updates

    def _logits(self, x: Any, weights: Sequence[Any]) -> Any:
        remaining, samples = iter(weights), x.shape[0]
        for layer in self._model.layers:
            match layer:
                case layers.Normalize(mean, deviation):
                    x = (tf.cast(x, tf.float32) - mean) / deviation
                case layers.Conv(_, _, padding, stride):
                    edges = [[0, 0], [padding] * 2, [padding] * 2, [0, 0]]
                    x = tf.nn.conv2d(x, next(remaining), stride, edges)
                    x = tf.nn.bias_add(x, next(remaining))
                case layers.MaxPool(size, stride):
                    x = tf.nn.max_pool2d(x, size, stride, "VALID")
                case layers.Dense():
                    kernel = next(remaining)
                    x = tf.matmul(tf.reshape(x, [-1, kernel.shape[0]]), kernel)
                    x = tf.nn.bias_add(x, next(remaining))
                case layers.Activation(name):
                    x = getattr(tf.nn, name)(x)
                case layers.Dropout(rate) if self._dropout:
                    x = tf.nn.dropout(x, rate)
                case layers.ClippedRelu(ceiling):
                    x = tf.minimum(tf.nn.relu(x), ceiling)
                case layers.Context(each_side):
                    x = tf.pad(tf.transpose(x, [1, 0, 2]), [[each_side] * 2, [0, 0], [0, 0]])
                    x = tf.transpose(tf.signal.frame(x, 2 * each_side + 1, 1, axis=0), [0, 2, 1, 3])
                case layers.Lstm(units):
                    x = tf.reshape(x, [-1, samples, x.shape[-1]])
                    x = _lstm(x, next(remaining), next(remaining), tf.zeros([samples, units]))
        return x


def _lstm(x: Any, kernel: Any, bias: Any, at_rest: Any) -> Any:
    """The fused operator, as DeepSpeech used it. BlockLSTMV2's gradient mixes up two gates."""
    plain = {"forget_bias": 0, "cell_clip": -1} | dict.fromkeys(("wci", "wcf", "wco"), at_rest[0])
    frames = tf.shape(x, tf.int64)[0]
    return tf.raw_ops.BlockLSTM(
        seq_len_max=frames, x=x, cs_prev=at_rest, h_prev=at_rest, w=kernel, b=bias, **plain
    ).h


def _cross_entropy(logits: Any, batch: Mapping[str, Any]) -> Any:
    return tf.nn.sparse_softmax_cross_entropy_with_logits(batch["y"], logits)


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
