"""Three ways to run one LSTM in TensorFlow, on input that is time by sample by feature."""

from typing import Any

import tensorflow as tf


def fused(x: Any, kernel: Any, bias: Any) -> Any:
    """The CPU's operator, which has no bfloat16. BlockLSTMV2's gradient mixes up two gates."""
    at_rest, frames = tf.zeros([x.shape[1], bias.shape[0] // 4]), tf.shape(x, tf.int64)[0]
    plain = {"forget_bias": 0, "cell_clip": -1} | dict.fromkeys(("wci", "wcf", "wco"), at_rest[0])
    x, kernel, bias = (tf.cast(each, tf.float32) for each in (x, kernel, bias))
    return tf.raw_ops.BlockLSTM(
        seq_len_max=frames, x=x, cs_prev=at_rest, h_prev=at_rest, w=kernel, b=bias, **plain
    ).h


def with_cudnn(x: Any, kernel: Any, bias: Any) -> Any:
    at_rest = tf.zeros([1, x.shape[1], bias.shape[0] // 4], x.dtype)
    packed = cudnn_parameters(kernel, bias)
    return tf.raw_ops.CudnnRNN(
        input=x, input_h=at_rest, input_c=at_rest, params=packed, rnn_mode="lstm", is_training=True
    ).output


def cudnn_parameters(kernel: Any, bias: Any) -> Any:
    """The input's matrices, the state's, and a bias for each; forget comes before cell."""
    units = bias.shape[0] // 4

    def reordered(weight: Any) -> Any:
        entry, cell, forget, output = tf.split(tf.transpose(weight), 4)
        return tf.reshape(tf.concat([entry, forget, cell, output], 0), [-1])

    parts = map(reordered, (kernel[:-units], kernel[-units:], bias))
    return tf.concat([*parts, tf.zeros_like(bias)], 0)


def as_loop(x: Any, kernel: Any, bias: Any) -> Any:
    """For XLA, which compiles neither operator."""
    units = bias.shape[0] // 4
    of_state, at_rest = kernel[-units:], tf.zeros([x.shape[1], units], x.dtype)

    def advance(state: tuple[Any, Any], from_input: Any) -> tuple[Any, Any]:
        entry, cell, forget, output = tf.split(from_input + state[0] @ of_state, 4, axis=1)
        memory = tf.sigmoid(forget) * state[1] + tf.sigmoid(entry) * tf.tanh(cell)
        return tf.sigmoid(output) * tf.tanh(memory), memory

    return tf.scan(advance, tf.tensordot(x, kernel[:-units], 1) + bias, (at_rest, at_rest))[0]
