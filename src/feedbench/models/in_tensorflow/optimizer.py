"""Updates one tower's weights in TensorFlow's fused operators, with PyTorch's arithmetic."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from feedbench.models.layers import Model

_BETAS, _EPSILON = (0.9, 0.999), 1e-8


class Optimizer:
    def __init__(self, model: Model, weights: Sequence[Any]) -> None:
        self._model, self._weights = model, weights
        slots = range(2 if model.optimizer == "adam" else 1)
        self._slots = [[tf.Variable(tf.zeros(w.shape, w.dtype)) for _ in slots] for w in weights]
        self._steps = tf.Variable(0.0)
        self.variables = [self._steps, *(slot for each in self._slots for slot in each)]

    def updates(self, gradients: Sequence[Any]) -> list[Any]:
        if clip := self._model.clip:
            gradients = [tf.clip_by_value(gradient, -clip, clip) for gradient in gradients]
        # Updates are in place, so none may start while a gradient still reads the weights.
        with tf.control_dependencies(gradients):
            apply, names, settings = self._rule()
            return [
                apply(
                    var=weight.handle,
                    grad=gradient,
                    **{name: slot.handle for name, slot in zip(names, slots, strict=True)},
                    **{name: tf.cast(value, weight.dtype) for name, value in settings.items()},
                )
                for weight, slots, gradient in zip(
                    self._weights, self._slots, gradients, strict=True
                )
            ]

    def _rule(self) -> tuple[Any, tuple[str, ...], dict[str, Any]]:
        rate = tf.constant(self._model.learning_rate, tf.float32)
        if self._model.optimizer == "momentum":
            settings = {"lr": rate, "momentum": tf.constant(self._model.momentum)}
            return tf.raw_ops.ResourceApplyMomentum, ("accum",), settings
        steps = tf.convert_to_tensor(self._steps.assign_add(1.0))
        first, second = map(tf.constant, _BETAS)
        settings = {"lr": rate, "beta1": first, "beta2": second}
        settings |= {"beta1_power": first**steps, "beta2_power": second**steps}
        # TensorFlow adds epsilon before the bias correction, and PyTorch after it.
        settings["epsilon"] = _EPSILON * tf.sqrt(1 - settings["beta2_power"])
        return tf.raw_ops.ResourceApplyAdam, ("m", "v"), settings
