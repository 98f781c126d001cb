"""Defines the layers that models are described in. Images are height by width by channels."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from feedbench.frameworks import FOR_MODELS

KernelSize = int | tuple[int, int]


@dataclass(frozen=True)
class Normalize:
    """Turns bytes into floats on the device, so that a quarter of the data crosses the bus."""

    mean: tuple[float, ...]
    deviation: tuple[float, ...]


@dataclass(frozen=True)
class Rescale:
    """Flattens, zeroes what is not finite, and divides by the batch's largest magnitude."""


@dataclass(frozen=True)
class Embedding:
    """Embeds tokens, as an image of one channel or as a row for each token in order of time."""

    vocabulary: int
    width: int
    gives: Literal["image", "rows"]


@dataclass(frozen=True)
class Conv:
    filters: int
    size: KernelSize
    padding: int
    stride: int = 1
    bias: bool = True


@dataclass(frozen=True)
class BatchNorm:
    """Normalises by the batch's own statistics. Nothing is evaluated, so no averages are kept."""

    initial_scale: float = 1.0
    epsilon: float = 1e-4


@dataclass(frozen=True)
class MaxPool:
    size: KernelSize
    stride: int
    same: bool = False  # pads as TensorFlow's SAME does


@dataclass(frozen=True)
class GlobalAverage:
    """Averages each channel over height and width."""


@dataclass(frozen=True)
class Dense:
    """Connects every value of its flattened input to each unit."""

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
    """Runs an LSTM whose one kernel, for input and state, has gates input, cell, forget, output."""

    units: int


@dataclass(frozen=True)
class Branches:
    """Runs several paths on one input, and adds them or joins them along the channels."""

    paths: tuple[tuple["Layer", ...], ...]
    join: Literal["add", "concatenate"]


_Spatial = Conv | BatchNorm | MaxPool | GlobalAverage
_Pointwise = Normalize | Rescale | Activation | Dropout | ClippedRelu
Layer = _Spatial | _Pointwise | Embedding | Dense | Context | Lstm | Branches


@dataclass(frozen=True)
class Model:
    """A Model is a list of layers, or a user's own `builders`, and how they are trained.

    Each clip's CTC loss is divided by its frames, and the blank is the last output.
    """

    input_shape: tuple[Any, ...]  # None first, for sequences
    layers: tuple[Layer, ...]
    learning_rate: float
    momentum: float = 0.9
    optimizer: Literal["momentum", "adam"] = "momentum"
    clip: float | None = None  # each element of the averaged gradient
    loss: Literal["classes", "classes-by-time", "ctc", "squares"] = "classes"
    gain: float = 1.0  # a kernel's initial variance, times its fan-in
    builders: Mapping[str, Callable[[], Any]] = field(default_factory=dict, hash=False)
    xla: bool = False  # PyTorch ignores it
    layout: Literal["nhwc", "nchw"] | None = None  # None for the one that usually suits
    precision: Literal["float32", "bfloat16", "float16"] = "float32"  # weights stay float32

    @property
    def reads_sequences(self) -> bool:
        return self.loss == "ctc"

    @property
    def frameworks(self) -> tuple[str, ...]:
        return tuple(name for name in FOR_MODELS if name in self.builders or not self.builders)

    @property
    def xla_obstacle(self) -> str | None:
        if "tensorflow" not in self.frameworks:
            return "XLA compiles TensorFlow's step, and this model is built only in PyTorch."
        if self.reads_sequences:
            return "XLA cannot compile TensorFlow's CTC loss, which this model trains on."
        return None
