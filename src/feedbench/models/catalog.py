"""Describes the models. Each keeps its published number of outputs unless the data has more."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from feedbench.errors import FeedbenchError
from feedbench.models.layers import (
    Activation,
    BatchNorm,
    Branches,
    ClippedRelu,
    Context,
    Conv,
    Dense,
    Dropout,
    Embedding,
    GlobalAverage,
    Layer,
    Lstm,
    MaxPool,
    Model,
    Normalize,
    Rescale,
)

_RELU, _SIGMOID = Activation("relu"), Activation("sigmoid")
_COLOURS = Normalize(mean=(123.7, 116.3, 103.5), deviation=(58.4, 57.1, 57.4))
_HALVE, _HALVE_OVERLAPPING = MaxPool(2, stride=2), MaxPool(3, stride=2, same=True)


# The first four ImageNet models are as convnet-benchmarks timed them.
def alexnet(input_shape: tuple[int, ...], classes: int) -> Model:
    """Returns the single-column AlexNet."""
    pool = MaxPool(3, stride=2)
    layers = (
        *(Conv(64, 11, padding=2, stride=4), _RELU, pool),
        *(*_conv(192, 5), pool),
        *(*_conv(384, 3), *_conv(256, 3), *_conv(256, 3), pool),
        *(Dropout(0.5), Dense(4096), _RELU) * 2,
    )
    return _classifier(input_shape, layers, classes)


def overfeat(input_shape: tuple[int, ...], classes: int) -> Model:
    """Returns OverFeat's fast variant."""
    layers = (
        *(Conv(96, 11, padding=0, stride=4), _RELU, _HALVE),
        *(Conv(256, 5, padding=0), _RELU, _HALVE),
        *(*_conv(512, 3), *_conv(1024, 3), *_conv(1024, 3), _HALVE),
        *(Dense(3072), _RELU, Dense(4096), _RELU),
    )
    return _classifier(input_shape, layers, classes)


def vgg_a(input_shape: tuple[int, ...], classes: int) -> Model:
    stages = ((64, 1), (128, 1), (256, 2), (512, 2), (512, 2))
    features = (layer for width, depth in stages for layer in (*_conv(width, 3) * depth, _HALVE))
    return _classifier(input_shape, (*features, *(Dense(4096), _RELU) * 2), classes, gain=1.2)


def googlenet(input_shape: tuple[int, ...], classes: int) -> Model:
    """Returns GoogLeNet, with no auxiliary classifiers and no local response normalisation."""
    layers = (
        *(*_conv(64, 7, stride=2), _HALVE_OVERLAPPING),
        *(*_conv(64, 1), *_conv(192, 3), _HALVE_OVERLAPPING),
        _inception(64, (96, 128), (16, 32), 32),
        _inception(128, (128, 192), (32, 96), 64),
        _HALVE_OVERLAPPING,
        _inception(192, (96, 208), (16, 48), 64),
        _inception(160, (112, 224), (24, 64), 64),
        _inception(128, (128, 256), (24, 64), 64),
        _inception(112, (144, 288), (32, 64), 64),
        _inception(256, (160, 320), (32, 128), 128),
        _HALVE_OVERLAPPING,
        _inception(256, (160, 320), (32, 128), 128),
        _inception(384, (192, 384), (48, 128), 128),
        GlobalAverage(),
    )
    return _classifier(input_shape, layers, classes, gain=1.5)


def resnet50(input_shape: tuple[int, ...], classes: int) -> Model:
    """Returns ResNet-50 v1.5, as in MLPerf: a block's stride is in its 3x3 convolution."""
    layers = [*_normed(64, 7, stride=2), _RELU, _HALVE_OVERLAPPING]
    for width, blocks, stride in ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)):
        layers += _bottleneck(width, stride, shortcut=_normed(4 * width, 1, stride))
        layers += _bottleneck(width, 1, shortcut=()) * (blocks - 1)
    return _classifier(input_shape, (*layers, GlobalAverage()), classes, learning_rate=0.1)


def fcn5(input_shape: tuple[int, ...], classes: int) -> Model:
    hidden = (Dense(2048), _SIGMOID, Dense(4096), _SIGMOID, Dense(1024), _SIGMOID)
    return Model(input_shape, (*hidden, Dense(max(classes, 10))), learning_rate=0.05)


def speech(input_shape: tuple[int | None, ...], classes: int) -> Model:
    """Returns DeepSpeech with 256 units in place of 2,048, so that a CPU can check its loss."""
    dense = (Dense(256), ClippedRelu(20), Dropout(0.05))
    layers = (
        *(Normalize(mean=(0.0,), deviation=(10.0,)), Context(9)),
        *(*dense, *dense, *dense, Lstm(256), *dense),
        Dense(classes + 1),
    )
    return Model(input_shape, layers, learning_rate=0.02, loss="ctc")


def textcnn(input_shape: tuple[int, ...], classes: int, vocabulary: int) -> Model:
    """Returns cnn-text-classification-tf's model, for tokens and padding below `vocabulary`."""
    (length,), width, spans = input_shape, 128, (3, 4, 5)
    if length < max(spans):
        raise FeedbenchError(
            f"textcnn's widest filter spans {max(spans)} words, so a length of {length} is too "
            f"short. Use --sequence-length {max(spans)} or more."
        )
    paths = tuple(
        (Conv(128, (span, width), 0), _RELU, MaxPool((length - span + 1, 1), 1)) for span in spans
    )
    layers = (
        *(Embedding(vocabulary, width, "image"), Branches(paths, "concatenate")),
        *(Dropout(0.5), Dense(max(classes, 2))),
    )
    return Model(input_shape, layers, learning_rate=1e-3, optimizer="adam")


def char_rnn(input_shape: tuple[int, ...], classes: int) -> Model:
    """Returns torch-rnn's model for tokens below `classes`. Each batch starts at a zero state."""
    layers = (Embedding(classes, 64, "rows"), Lstm(128), Lstm(128), Dense(classes))
    return Model(input_shape, layers, 2e-3, optimizer="adam", clip=5.0, loss="classes-by-time")


def own(
    input_shape: tuple[int, ...], builders: Mapping[str, Callable[[], Any]], *, regression: bool
) -> Model:
    """Returns a user's model. Adam trains it, since its steps are bounded at any scale of input."""
    loss: Any = "squares" if regression else "classes"
    return Model(input_shape, (), 1e-3, optimizer="adam", loss=loss, builders=dict(builders))


def probe(input_shape: tuple[int, ...], outputs: int, *, regression: bool) -> Model:
    """Returns a linear model of low rank, to check the loss where a user gives no model.

    `outputs` is the number of classes, or the size of one sample's `y`.
    """
    layers = (Rescale(), Dense(8), Dense(outputs if regression else max(outputs, 2)))
    # Adam moves each weight by about the rate, and a unit by that times its inputs.
    rate = 0.2 / max(math.prod(input_shape), 20)
    loss: Any = "squares" if regression else "classes"
    return Model(input_shape, layers, rate, optimizer="adam", loss=loss)


def _classifier(
    input_shape: tuple[int, ...],
    hidden: tuple[Layer, ...],
    classes: int,
    learning_rate: float = 0.01,
    gain: float = 1.0,
) -> Model:
    """Returns an image classifier.

    Deeper ones need a `gain`, or too little of the input would reach the loss.
    """
    layers = (_COLOURS, *hidden, Dense(max(classes, 1000)))
    return Model(input_shape, layers, learning_rate, gain=gain)


def _conv(filters: int, size: int, stride: int = 1) -> tuple[Layer, ...]:
    return Conv(filters, size, size // 2, stride), _RELU


def _normed(filters: int, size: int, stride: int = 1, scale: float = 1) -> tuple[Layer, ...]:
    return Conv(filters, size, size // 2, stride, bias=False), BatchNorm(scale)


def _inception(ones: int, threes: tuple[int, int], fives: tuple[int, int], pooled: int) -> Layer:
    paths = (
        _conv(ones, 1),
        (*_conv(threes[0], 1), *_conv(threes[1], 3)),
        (*_conv(fives[0], 1), *_conv(fives[1], 5)),
        (MaxPool(3, stride=1, same=True), *_conv(pooled, 1)),
    )
    return Branches(paths, "concatenate")


def _bottleneck(width: int, stride: int, shortcut: tuple[Layer, ...]) -> tuple[Layer, ...]:
    narrow = (*_normed(width, 1), _RELU, *_normed(width, 3, stride), _RELU)
    # Each block starts as its shortcut. Otherwise depth would turn rounding into another loss.
    return Branches(((*narrow, *_normed(4 * width, 1, scale=0)), shortcut), "add"), _RELU
