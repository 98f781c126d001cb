"""A ModelStep is one model on one device with its batch in place, in a process of its own."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from feedbench.data.source import Array
from feedbench.models.layers import Model
from feedbench.workloads.workload import Workload


class Unsupported(Exception):
    """This combination cannot run here. The message is the cause and the way on."""


@dataclass(frozen=True)
class Switches:
    layout: str | None  # None where it is left to the framework
    precision: str
    compiled: bool
    autotune: bool | None  # None on a CPU


@dataclass(frozen=True)
class LayerCall:
    """One use of a layer. Pieces with the same key cost the same."""

    title: str
    key: Hashable
    prepared: Callable[[], Callable[[], object]]  # gives its forward and backward pass


class ModelStep(Protocol):
    """Every call that runs something returns when the device has finished it."""

    input_pipeline: str

    def build(self, model: Model) -> None: ...

    def place(self, batch: dict[str, Array]) -> None:
        """Later calls run on this batch."""

    def trace(self) -> None:
        """The part of building that needs the batch's shape."""

    def step(self) -> float: ...

    def forward(self) -> float: ...

    def ran_on(self) -> tuple[str, str | None]:
        """The kind of device that holds the weights and the last loss, and a GPU's name."""

    def gpu_bytes(self) -> tuple[int, int]:
        """In use now, and the most since the last call."""

    def late_state_bytes(self) -> int:
        """The optimiser's state, if that is allocated only by the first step."""

    def layer_calls(self) -> Iterator[LayerCall]: ...

    def first_input_s(self, work: Workload) -> float:
        """From asking a real pipeline for its first batch until that is on the device."""


def tensors_in(value: Any, is_tensor: Callable[[Any], bool]) -> list[Any]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [tensor for each in value for tensor in tensors_in(each, is_tensor)]
    return [value] if is_tensor(value) else []
