"""The models. Each keeps its published number of outputs unless the data has more classes."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from feedbench.errors import FeedbenchError
from feedbench.models.convnets import alexnet, googlenet, overfeat, resnet50, vgg_a
from feedbench.models.layers import (
    Activation,
    Branches,
    ClippedRelu,
    Context,
    Conv,
    Dense,
    Dropout,
    Embedding,
    Lstm,
    MaxPool,
    Model,
    Normalize,
    Rescale,
)

__all__ = ["alexnet", "googlenet", "overfeat", "resnet50", "vgg_a"]

_SIGMOID = Activation("sigmoid")


def fcn5(input_shape: tuple[int, ...], classes: int) -> Model:
    hidden = (Dense(2048), _SIGMOID, Dense(4096), _SIGMOID, Dense(1024), _SIGMOID)
    return Model(input_shape, (*hidden, Dense(max(classes, 10))), learning_rate=0.05)


def speech(input_shape: tuple[int | None, ...], classes: int) -> Model:
    """DeepSpeech's layers at 256 units, where it has 2,048, so that a CPU can check its loss."""
    dense = (Dense(256), ClippedRelu(20), Dropout(0.05))
    layers = (
        *(Normalize(mean=(0.0,), deviation=(10.0,)), Context(9)),
        *(*dense, *dense, *dense, Lstm(256), *dense),
        Dense(classes + 1),
    )
    return Model(input_shape, layers, learning_rate=0.02, loss="ctc")


def textcnn(input_shape: tuple[int, ...], classes: int, vocabulary: int) -> Model:
    """cnn-text-classification-tf's model. Every token, the padding too, is below `vocabulary`."""
    (length,), width, spans = input_shape, 128, (3, 4, 5)
    if length < max(spans):
        raise FeedbenchError(
            f"textcnn's widest filter spans {max(spans)} words, so a length of {length} is too "
            f"short. Use --sequence-length {max(spans)} or more."
        )
    paths = tuple(
        (Conv(128, (span, width), 0), Activation("relu"), MaxPool((length - span + 1, 1), 1))
        for span in spans
    )
    layers = (
        *(Embedding(vocabulary, width, "image"), Branches(paths, "concatenate")),
        *(Dropout(0.5), Dense(max(classes, 2))),
    )
    return Model(input_shape, layers, learning_rate=1e-3, optimizer="adam")


def char_rnn(input_shape: tuple[int, ...], classes: int) -> Model:
    """torch-rnn's model, from a zero state in each batch. Every token is below `classes`."""
    layers = (Embedding(classes, 64, "rows"), Lstm(128), Lstm(128), Dense(classes))
    return Model(input_shape, layers, 2e-3, optimizer="adam", clip=5.0, loss="classes-by-time")


def own(
    input_shape: tuple[int, ...], builders: Mapping[str, Callable[[], Any]], *, regression: bool
) -> Model:
    """A user's model. Adam trains it, since its steps are bounded at any scale of input."""
    loss: Any = "squares" if regression else "classes"
    return Model(input_shape, (), 1e-3, optimizer="adam", loss=loss, builders=dict(builders))


def probe(input_shape: tuple[int, ...], outputs: int, *, regression: bool) -> Model:
    """A linear model of low rank, to check the loss where a user gives no model.

    `outputs` is the number of classes, or the size of one sample's `y`.
    """
    layers = (Rescale(), Dense(8), Dense(outputs if regression else max(outputs, 2)))
    # Adam moves each weight by about the rate, and a unit by that times its inputs.
    rate = 0.2 / max(math.prod(input_shape), 20)
    loss: Any = "squares" if regression else "classes"
    return Model(input_shape, layers, rate, optimizer="adam", loss=loss)
