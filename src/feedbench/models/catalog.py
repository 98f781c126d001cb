"""The models. Each keeps its published number of outputs unless the data has more classes."""

from feedbench.models.layers import (
    Activation,
    ClippedRelu,
    Context,
    Conv,
    Dense,
    Dropout,
    Lstm,
    MaxPool,
    Model,
    Normalize,
)

_RELU = Activation("relu")
_SIGMOID = Activation("sigmoid")
_IMAGENET_COLOURS = Normalize(mean=(123.7, 116.3, 103.5), deviation=(58.4, 57.1, 57.4))


def fcn5(input_shape: tuple[int, ...], classes: int) -> Model:
    hidden = (Dense(2048), _SIGMOID, Dense(4096), _SIGMOID, Dense(1024), _SIGMOID)
    return Model(input_shape, (*hidden, Dense(max(classes, 10))), learning_rate=0.05)


def alexnet(input_shape: tuple[int, ...], classes: int) -> Model:
    """The single-column AlexNet that convnet-benchmarks timed."""
    pool = MaxPool(3, stride=2)
    layers = (
        _IMAGENET_COLOURS,
        *(Conv(64, 11, padding=2, stride=4), _RELU, pool),
        *(Conv(192, 5, padding=2), _RELU, pool),
        *(Conv(384, 3, padding=1), _RELU),
        *(Conv(256, 3, padding=1), _RELU),
        *(Conv(256, 3, padding=1), _RELU, pool),
        *(Dropout(0.5), Dense(4096), _RELU),
        *(Dropout(0.5), Dense(4096), _RELU),
        Dense(max(classes, 1000)),
    )
    return Model(input_shape, layers, learning_rate=0.01)


def speech(input_shape: tuple[int | None, ...], classes: int) -> Model:
    """DeepSpeech's layers at 256 units, where it has 2,048, so that a CPU can check its loss."""
    dense = (Dense(256), ClippedRelu(20), Dropout(0.05))
    layers = (
        *(Normalize(mean=(0.0,), deviation=(10.0,)), Context(9)),
        *(*dense, *dense, *dense, Lstm(256), *dense),
        Dense(classes + 1),
    )
    return Model(input_shape, layers, learning_rate=0.02)
