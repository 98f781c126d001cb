"""Trains a Model in TensorFlow, as towers. It works in a Session's graph and in tf.function."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import tensorflow as tf

from feedbench.errors import FeedbenchError
from feedbench.models import own
from feedbench.models.in_tensorflow.networks import KerasNetwork, Network
from feedbench.models.in_tensorflow.optimizer import Optimizer
from feedbench.models.layers import Model

Batch = Mapping[str, Any]


class Towers:
    """Keeps one copy of the weights on each device, and keeps them equal by averaging gradients.

    A Keras model is built eagerly, on an input of `x_dtype`. So for a Session, give its `graph`.
    """

    def __init__(
        self,
        model: Model,
        devices: Sequence[str],
        *,
        dropout: bool = True,
        x_dtype: Any = tf.float32,
        graph: Any = None,
    ) -> None:
        if model.xla and model.xla_obstacle:
            raise FeedbenchError(f"{model.xla_obstacle} Drop --xla.")
        self._devices = devices
        self.network = (
            KerasNetwork(model, x_dtype, dropout=dropout)
            if model.builders
            else Network(model, dropout=dropout, on_gpu="GPU" in devices[0].upper())
        )
        self._initial_feed: dict[Any, Any] = {}
        with graph.as_default() if graph else nullcontext():
            weights, state = ([self._fed(a) for a in group] for group in self.network.initial())
            self.each = [Tower(model, self.network, device, weights, state) for device in devices]

    def initialize(self, session: Any) -> None:
        variables = [variable for tower in self.each for variable in tower.variables]
        session.run([variable.initializer for variable in variables], self._initial_feed)
        self._initial_feed = {}

    def step(
        self,
        batches: Sequence[Batch],
        *,
        across: Callable[[list[Any]], Any] | None = None,
        alone: bool = False,
    ) -> Any:
        """Trains on one batch a tower. The mean loss is ready once every tower is updated.

        `across` averages gradients over other processes. `alone` leaves out every exchange.
        """
        batches = [{key: batch[key] for key in batch if key != "id"} for batch in batches]
        if len(self.each) == 1 and not across and not alone:
            return self.each[0].step(batches[0])
        pairs = (tower.gradients(batch) for tower, batch in zip(self.each, batches, strict=True))
        losses, gradients = zip(*pairs, strict=True)
        if not alone:
            means = [self._mean(parts, n) for n, parts in enumerate(zip(*gradients, strict=True))]
            gradients = (across(means) if across else means,) * len(losses)
        parts = zip(self.each, losses, gradients, strict=True)
        return self._mean([tower.update(loss, own) for tower, loss, own in parts], 0)

    def _fed(self, array: Any) -> Any:
        if tf.executing_eagerly():
            return array
        # As constants, the weights would be copied each time the graph is optimised.
        holder = tf.compat.v1.placeholder(array.dtype, array.shape)
        self._initial_feed[holder] = array
        return holder

    def _mean(self, parts: Sequence[Any], turn: int) -> Any:
        if len(parts) == 1:
            return parts[0]
        # Devices take turns, so that no one link carries every gradient.
        with tf.device(self._devices[turn % len(parts)]):
            return tf.add_n(parts) / len(parts)


class Tower:
    """A Tower is one device's weights and optimiser.

    XLA compiles each of its methods alone, which leaves input and exchange outside.
    """

    def __init__(
        self, model: Model, network: Any, device: str, weights: list[Any], state: list[Any]
    ) -> None:
        self._model, self._network, self._device = model, network, device
        with tf.device(device):
            self.weights = [tf.Variable(array) for array in weights]
            self._state = [tf.Variable(array, trainable=False) for array in state]
            self._optimizer = Optimizer(model, self.weights)
        self.variables = [*self.weights, *self._state, *self._optimizer.variables]
        self.loss, self.gradients = self._on_device(self._loss), self._on_device(self._gradients)
        self.update, self.step = self._on_device(self._update), self._on_device(self._step)

    def _on_device(self, method: Callable[..., Any]) -> Callable[..., Any]:
        if self._model.xla or self._model.builders:
            method = tf.function(method, jit_compile=self._model.xla, autograph=False)

        def placed(*arguments: Any) -> Any:
            with tf.device(self._device):
                return method(*arguments)

        return placed

    def _loss(self, batch: Batch) -> Any:
        outputs, penalty = self._network.outputs(batch["x"], self.weights, self._state)
        loss = _mean_loss(self._model, outputs, batch)
        return loss if penalty is None else loss + penalty

    def _gradients(self, batch: Batch) -> tuple[Any, list[Any]]:
        with tf.GradientTape() as tape:
            loss = self._loss(batch)
        gradients = tape.gradient(loss, self.weights, unconnected_gradients="zero")
        # An embedding's is sparse, and PyTorch's is dense.
        return loss, [tf.convert_to_tensor(gradient) for gradient in gradients]

    def _update(self, loss: Any, gradients: list[Any]) -> Any:
        with tf.control_dependencies(self._optimizer.updates(gradients)):
            return tf.identity(loss)

    def _step(self, batch: Batch) -> Any:
        return self._update(*self._gradients(batch))


def _mean_loss(model: Model, outputs: Any, batch: Batch) -> Any:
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


def _ctc(logits: Any, batch: Batch) -> Any:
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
