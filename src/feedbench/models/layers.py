"""The layers that models are described in. Images are laid out height, width, channels."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from feedbench.data.source import Array


@dataclass(frozen=True)
class Normalize:
    """Bytes to floats, on the device: a quarter of the data crosses the bus."""

    mean: tuple[float, ...]
    deviation: tuple[float, ...]


@dataclass(frozen=True)
class Conv:
    filters: int
    size: int
    padding: int
    stride: int = 1


@dataclass(frozen=True)
class MaxPool:
    size: int
    stride: int


@dataclass(frozen=True)
class Dense:
    """Flattens its input first."""

    units: int


@dataclass(frozen=True)
class Activation:
    name: Literal["relu", "sigmoid"]


@dataclass(frozen=True)
class Dropout:
    rate: float


@dataclass(frozen=True)
class ClippedRelu:
    ceiling: float


@dataclass(frozen=True)
class Context:
    """Joins each frame to its neighbours. From here on a row is a frame, in order of time."""

    each_side: int


@dataclass(frozen=True)
class Lstm:
    """One kernel for input and state, with gates in the order input, cell, forget, output."""

    units: int


Layer = Normalize | Conv | MaxPool | Dense | Activation | Dropout | ClippedRelu | Context | Lstm


@dataclass(frozen=True)
class Model:
    """Trained by SGD with momentum, on softmax cross-entropy or, for sequences, on CTC.

    Each clip's CTC loss is divided by its frames, and the blank is the last output.
    """

    input_shape: tuple[Any, ...]  # None first, for sequences
    layers: tuple[Layer, ...]
    learning_rate: float
    momentum: float = 0.9

    @property
    def reads_sequences(self) -> bool:
        return self.input_shape[0] is None

    def initial_weights(self) -> list[Array]:
        """A kernel and a bias for each layer that learns, with outputs on the last axis."""
        random = np.random.default_rng(0)
        weights = []
        for shape in self._kernel_shapes():
            kernel = random.random(shape, dtype=np.float32)
            kernel -= 0.5
            kernel *= math.sqrt(12 / math.prod(shape[:-1]))  # variance 1 / fan-in
            weights += [kernel, np.zeros(shape[-1], np.float32)]
        return weights

    def _kernel_shapes(self) -> Iterator[tuple[int, ...]]:
        shape = self.input_shape
        for layer in self.layers:
            match layer:
                case Conv(filters, size, padding, stride):
                    yield (size, size, shape[-1], filters)
                    shape = (*((n + 2 * padding - size) // stride + 1 for n in shape[:2]), filters)
                case MaxPool(size, stride):
                    shape = (*((n - size) // stride + 1 for n in shape[:2]), shape[-1])
                case Dense(units):
                    yield (math.prod(shape), units)
                    shape = (units,)
                case Context(each_side):
                    shape = ((2 * each_side + 1) * shape[-1],)
                case Lstm(units):
                    yield (shape[-1] + units, 4 * units)
                    shape = (units,)
