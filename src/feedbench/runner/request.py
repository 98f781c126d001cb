"""What a comparison is asked to do, checked in full before any work starts."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from feedbench import frameworks, machine
from feedbench.devices import choice
from feedbench.errors import FeedbenchError, require_count, require_duration
from feedbench.pipelines import _registry
from feedbench.workloads.workload import Workload

_MOST_REPLICAS = 64


@dataclass(frozen=True)
class Request:
    work: Workload
    specs: list[_registry.PipelineSpec]
    gpus: list[int]
    device: choice.DeviceSpec
    epochs: int | None
    repeats: int | None  # None: the default, or fewer if the budget runs out
    budget_s: float | None  # None: the default, which gives way to one repeat of every row
    timeout_s: float
    tile: bool
    machine: dict[str, Any]

    @property
    def cache_directories(self) -> list[Path]:
        named = (spec.settings.get("directory") for spec in self.specs if spec.stock)
        return [Path(directory).expanduser() for directory in named if directory]


def checked_request(
    work: Workload,
    pipelines: Iterable[str] | None,
    *,
    gpus: int | Iterable[int],
    device: str | None,
    step_ms: float | None,
    epochs: int | None,
    repeats: int | None,
    budget_s: float | None,
    timeout_s: float,
    tile: bool,
    in_flight: int,
) -> Request:
    if not isinstance(work, Workload):
        raise FeedbenchError(f"compare takes a workload, not {work!r}. See feedbench.workload.")
    specs, counts = pipeline_specs(pipelines), _gpu_counts(gpus)
    for name, count in {"The number of epochs": epochs, "The number of repeats": repeats}.items():
        if count is not None:
            require_count(name, count)
    if budget_s is not None:
        require_duration("The time budget", budget_s)
    require_duration("The timeout", timeout_s)
    if not tile:
        work.steps_per_epoch(counts[-1])
    facts = machine.describe()
    chosen = choice.choose(work, device, step_ms, in_flight, counts[-1], len(facts["gpus"]))
    if chosen.kind != "emulated" and not any(f.installed for f in frameworks.FOR_MODELS.values()):
        frameworks.TORCH.require(f"Training on {chosen.kind}")
    return Request(work, specs, counts, chosen, epochs, repeats, budget_s, timeout_s, tile, facts)


def pipeline_specs(pipelines: Iterable[str] | None) -> list[_registry.PipelineSpec]:
    """None is every stock pipeline, installed or not."""
    if pipelines is None:
        return [_registry.parse(name) for name in _registry.DEFAULT]
    specs = list({spec.label: spec for spec in map(_registry.parse, names_in(pipelines))}.values())
    if not specs:
        raise FeedbenchError(f"Name at least one pipeline: {', '.join(_registry.STOCK)}.")
    for spec in specs:
        if spec.stock:
            spec.stock.requirement.require(spec.label)
    return specs


def names_in(names: Iterable[str]) -> list[str]:
    """A string is a comma-separated list."""
    if isinstance(names, str):
        return [name.strip() for name in names.split(",") if name.strip()]
    return list(names)


def _gpu_counts(gpus: int | Iterable[int]) -> list[int]:
    counts = list(gpus) if isinstance(gpus, Iterable) and not isinstance(gpus, str) else [gpus]
    for count in counts:
        require_count("The number of GPUs", count)
    ordered = sorted({1, *map(int, counts)})  # scaling is measured against one GPU
    if ordered[-1] > _MOST_REPLICAS:
        raise FeedbenchError(
            f"All replicas run on this one host, so use at most {_MOST_REPLICAS} GPUs, "
            f"not {ordered[-1]:,}."
        )
    return ordered
