"""The ImageNet models: four as convnet-benchmarks timed them, and ResNet-50."""

from feedbench.models.layers import (
    Activation,
    BatchNorm,
    Branches,
    Conv,
    Dense,
    Dropout,
    GlobalAverage,
    Layer,
    MaxPool,
    Model,
    Normalize,
)

_RELU = Activation("relu")
_COLOURS = Normalize(mean=(123.7, 116.3, 103.5), deviation=(58.4, 57.1, 57.4))
_HALVE, _HALVE_OVERLAPPING = MaxPool(2, stride=2), MaxPool(3, stride=2, same=True)


def alexnet(input_shape: tuple[int, ...], classes: int) -> Model:
    """The single-column AlexNet."""
    pool = MaxPool(3, stride=2)
    layers = (
        *(Conv(64, 11, padding=2, stride=4), _RELU, pool),
        *(*_conv(192, 5), pool),
        *(*_conv(384, 3), *_conv(256, 3), *_conv(256, 3), pool),
        *(Dropout(0.5), Dense(4096), _RELU) * 2,
    )
    return _classifier(input_shape, layers, classes)


def overfeat(input_shape: tuple[int, ...], classes: int) -> Model:
    """The fast variant."""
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
    """With no auxiliary classifiers and no local response normalisation."""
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
    """Version 1.5, as in MLPerf: a block's stride is in its 3x3 convolution."""
    layers = [*_normed(64, 7, stride=2), _RELU, _HALVE_OVERLAPPING]
    for width, blocks, stride in ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)):
        layers += _bottleneck(width, stride, shortcut=_normed(4 * width, 1, stride))
        layers += _bottleneck(width, 1, shortcut=()) * (blocks - 1)
    return _classifier(input_shape, (*layers, GlobalAverage()), classes, learning_rate=0.1)


def _classifier(
    input_shape: tuple[int, ...],
    hidden: tuple[Layer, ...],
    classes: int,
    learning_rate: float = 0.01,
    gain: float = 1.0,
) -> Model:
    """Deeper models need a `gain`, or too little of the input would reach the loss."""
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
