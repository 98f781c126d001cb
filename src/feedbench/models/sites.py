"""A Site is a layer in its place: the shape that reaches it, and its share of the weights."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from feedbench.data.source import Array
from feedbench.models import layers
from feedbench.models.layers import KernelSize, Layer, Model

Shape = tuple[int, ...]
Weights = tuple["Weight", ...]


@dataclass(frozen=True)
class Weight:
    """A Weight starts uniform with this variance, or else constant. Outputs are its last axis."""

    shape: Shape
    variance: float = 0.0
    constant: float = 0.0


@dataclass(frozen=True)
class Site:
    layer: Layer
    shape: Shape  # of one sample or row
    weights: Weights = ()
    paths: tuple[tuple["Site", ...], ...] = ()


def sites(model: Model) -> tuple[Site, ...]:
    return _placed(model.layers, model.input_shape, model.gain)[0]


def leaves(path: Sequence[Site]) -> Iterator[Site]:
    """Yields the sites that are not branches, in the order of running and of the weights."""
    for site in path:
        if not site.paths:
            yield site
        for branch in site.paths:
            yield from leaves(branch)


def initial_weights(model: Model) -> list[Array]:
    random, arrays = np.random.default_rng(0), []
    for weight in (weight for site in leaves(sites(model)) for weight in site.weights):
        if weight.variance:
            array = random.random(weight.shape, dtype=np.float32)
            array -= 0.5
            array *= math.sqrt(12 * weight.variance)
        else:
            array = np.full(weight.shape, weight.constant, np.float32)
        arrays.append(array)
    return arrays


def title(site: Site) -> str:
    """Returns a site's name for a table, such as "Conv 64, 11x11 stride 4, on 224x224x3"."""
    match layer := site.layer:
        case layers.Conv(filters, size, _, stride):
            name = f"Conv {filters}, {_window_text(size, stride)},"
        case layers.MaxPool(size, stride):
            name = f"MaxPool {_window_text(size, stride)},"
        case layers.Dense(units) | layers.Lstm(units):
            name = f"{type(layer).__name__} {units}"
        case layers.Embedding(vocabulary, width):
            name = f"Embedding {vocabulary}x{width}"
        case layers.Activation(activation):
            name = activation
        case _:
            name = type(layer).__name__
    return f"{name} on {shape_text(site.shape)}"


def shape_text(shape: Sequence[int | None]) -> str:
    return "x".join(str(side or "any") for side in shape) or "a number"


def _window_text(size: KernelSize, stride: int) -> str:
    return shape_text(pair(size)) + (f" stride {stride}" if stride > 1 else "")


def pair(size: KernelSize) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size


def padding_before(shape: Shape, size: KernelSize, stride: int) -> list[int]:
    """Returns what TensorFlow's SAME padding puts above an image and to its left."""
    sides = zip(shape, pair(size), strict=False)
    return [(window - 1 - (side - 1) % stride) // 2 for side, window in sides]


def _placed(path: Sequence[Layer], shape: Shape, gain: float) -> tuple[tuple[Site, ...], Shape]:
    """Returns the sites of a path that takes this shape, and the shape that leaves it."""
    placed = []
    for layer in path:
        if isinstance(layer, layers.Branches):
            paths, ends = zip(*(_placed(each, shape, gain) for each in layer.paths), strict=True)
            placed.append(Site(layer, shape, paths=paths))
            channels = ends[0][-1] if layer.join == "add" else sum(end[-1] for end in ends)
            shape = (*ends[0][:-1], channels)
        else:
            weights, after = _weights_and_output(layer, shape, gain)
            placed.append(Site(layer, shape, weights))
            shape = after
    return tuple(placed), shape


def _weights_and_output(layer: Layer, shape: Shape, gain: float) -> tuple[Weights, Shape]:
    def kernel_and_bias(*sides: int) -> Weights:
        return Weight(sides, gain / math.prod(sides[:-1])), Weight(sides[-1:])

    def slid(size: KernelSize, padding: int, stride: int) -> Iterator[int]:
        for side, window in zip(shape, pair(size), strict=False):
            yield (side + 2 * padding - window) // stride + 1

    match layer:
        case layers.Conv(filters, size, padding, stride, bias):
            weights = kernel_and_bias(*pair(size), shape[-1], filters)[: 1 + bias]
            return weights, (*slid(size, padding, stride), filters)
        case layers.Dense(units):
            return kernel_and_bias(math.prod(shape), units), (units,)
        case layers.Lstm(units):
            return kernel_and_bias(shape[-1] + units, 4 * units), (units,)
        case layers.BatchNorm(scale):
            return (Weight(shape[-1:], constant=scale), Weight(shape[-1:])), shape
        case layers.Embedding(vocabulary, width, gives):
            table = Weight((vocabulary, width), variance=1 / 3)
            return (table,), (*shape, width, 1) if gives == "image" else (width,)
        case layers.MaxPool(size, stride, same):
            return (), (*slid(1 if same else size, 0, stride), shape[-1])
        case layers.GlobalAverage():
            return (), shape[-1:]
        case layers.Context(each_side):
            return (), ((2 * each_side + 1) * shape[-1],)
        case layers.Rescale():
            return (), (math.prod(shape),)
    return (), shape
