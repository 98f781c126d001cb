"""A ModelStep is one model on one device with its batch in place, in a process of its own."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from feedbench.data.source import Array
from feedbench.devices.loop import Profiler
from feedbench.models import sites
from feedbench.models.layers import Conv, Model
from feedbench.workloads.layout import synthetic_batches
from feedbench.workloads.workload import Workload, resized


@dataclass(frozen=True)
class LayerCall:
    """One use of a layer in a step. Calls with the same key cost the same."""

    title: str
    key: Hashable
    # Gives a function that runs it forward, and backward too if asked, and returns the results.
    prepared: Callable[[bool], Callable[[], object]]
    is_convolution: bool = False


class ModelStep(Protocol):
    """Builds and runs the model in one framework. Each call waits until the device is done."""

    input_pipeline: str

    def build(self, model: Model) -> None: ...

    def place(self, batch: dict[str, Array]) -> None:
        """Puts the batch that later calls run on onto the device."""

    def trace(self) -> None:
        """Does the part of building that needs the batch's shape."""

    def step(self) -> float: ...

    def forward(self) -> float: ...

    def ran_on(self) -> tuple[str, str | None]:
        """Returns the kind of device that holds the weights and the last loss, and a GPU's name."""

    def gpu_bytes(self) -> tuple[int, int]:
        """Returns the bytes in use on the GPU now, and the most since the last call."""

    def late_state_bytes(self) -> int:
        """Returns the size of the optimiser's state, if only the first step allocates that."""

    def layer_calls(self) -> Iterable[LayerCall]: ...

    def first_input_s(self, work: Workload) -> float:
        """Returns the time from asking a real pipeline for a batch until it is on the device."""


class CudaStep(ModelStep, Protocol):
    """A ModelStep whose framework can record the kernels that it runs."""

    @property
    def profiler(self) -> Profiler: ...


def calls_of_sites(
    through: Callable[[Callable[..., Any]], object],
    apply: Callable[..., Any],
    alone: Callable[..., Callable[[], object]],
) -> list[LayerCall]:
    """Returns the calls of a named model's layers. `through` runs it with a stand-in for `apply`.

    `alone` is given a layer's function, input and weights, whether a step wants the input's
    gradient, and whether to run backward.
    """
    calls: list[LayerCall] = []
    has_learned = False

    def noted(site: sites.Site, x: Any, weights: Sequence[Any], samples: int) -> Any:
        nonlocal has_learned
        layer, title = partial(apply, site, samples=samples), sites.title(site)
        prepared = partial(alone, layer, x, weights, has_learned)
        key = title, tuple(x.shape), has_learned
        calls.append(LayerCall(title, key, prepared, isinstance(site.layer, Conv)))
        has_learned |= bool(weights)
        return layer(x, weights)

    through(noted)
    return calls


def at_batch_size(work: Workload, batch_size: int) -> Workload:
    """Returns the workload at this batch size, tiled if the source is smaller than a batch."""
    return replace(resized(work, max(len(work), batch_size)), batch_size=batch_size)


def batch_for(work: Workload, batch_size: int) -> dict[str, Array]:
    """Returns a batch. Where lengths vary, its padded length is nearest an epoch's mean."""
    batches = synthetic_batches(at_batch_size(work, batch_size), 0, 1)
    sizes = np.array([batch["x"].size for batch in batches])
    return batches[int(np.argmin(abs(sizes - sizes.mean())))]


def tensors_in(value: Any, is_tensor: Callable[[Any], bool]) -> list[Any]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [tensor for each in value for tensor in tensors_in(each, is_tensor)]
    return [value] if is_tensor(value) else []
