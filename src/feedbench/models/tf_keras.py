"""A user's Keras model, called on variables that the caller holds.

So one model serves every tower, and a Session's graph too.
"""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from feedbench.errors import FeedbenchError
from feedbench.models import own
from feedbench.models.layers import Model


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
        """And its regularisers' penalty. Only for use in a tf.function, which orders the writes."""
        values = ([tf.convert_to_tensor(each) for each in group] for group in (weights, state))
        outputs, later, penalties = self.keras.stateless_call(
            *values, x, training=self._training, return_losses=True
        )
        for variable, value in zip(state, later, strict=True):
            variable.assign(value)
        return outputs, sum(tf.cast(each, tf.float32) for each in penalties) if penalties else None
