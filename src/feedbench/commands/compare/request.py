"""What a comparison is asked to do, checked in full before any work starts."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from feedbench import frameworks, machine
from feedbench.commands.compare import model_choice
from feedbench.commands.compare.cluster.launch import Launch
from feedbench.commands.compare.screen import Screen
from feedbench.data.own import OwnSource
from feedbench.devices import choice, cuda_access
from feedbench.errors import FeedbenchError, require_count, require_duration, unknown_name
from feedbench.jobs import pythons
from feedbench.machine import disk
from feedbench.pipelines import _registry
from feedbench.pipelines._settings import Stock
from feedbench.units import plural
from feedbench.workloads.workload import Workload

_MOST_REPLICAS = 64


@dataclass(frozen=True)
class Request:
    work: Workload  # as it runs on one GPU
    specs: list[_registry.PipelineSpec]
    gpus: list[int]
    device: choice.DeviceSpec  # likewise
    epochs: int | None
    repeats: int | None  # None: the default, or fewer if the budget runs out
    budget_s: float | None  # None: the default, which gives way to one repeat of every row
    timeout_s: float
    tile: bool
    machine: dict[str, Any]
    is_strong: bool  # whether more GPUs share the batch, where they would each take one
    framework: str | None  # whose model every pipeline feeds
    pythons: Mapping[str | None, pythons.Python]
    launch: Launch | None
    cold: bool
    step_from: str | os.PathLike[str] | None
    without_cuda: Mapping[str | None, str]  # in a run on cuda: why a framework is left out
    screen: Screen = field(default_factory=Screen)

    @property
    def cache_directories(self) -> list[Path]:
        named = (spec.settings.get("directory") for spec in self.specs if spec.stock)
        return [Path(directory).expanduser() for directory in named if directory]

    def work_on(self, gpus: int) -> Workload:
        if self.is_strong and gpus > 1:
            return replace(self.work, batch_size=self.work.batch_size // gpus)
        return self.work

    def device_on(self, gpus: int) -> choice.DeviceSpec:
        if self.is_strong and self.device.step_ms:
            return replace(self.device, step_ms=self.device.step_ms / gpus)
        return self.device

    def replicas_here(self, hosts: Sequence[str]) -> int:
        """On rank 0's host, in the largest row. `hosts` are the ranks', if there are several."""
        return hosts[: self.gpus[-1]].count(hosts[0]) if hosts else self.gpus[-1]

    def is_crowded(self, hosts: Sequence[str]) -> bool:
        return bool(self.replicas_here(hosts) > self.machine["usable_cores"])

    def lack_for_model(self, framework: str) -> str | None:
        """How to install a framework, if it is not in its Python."""
        return self.pythons[framework].lack(frameworks.FOR_MODELS[framework])

    def lack(self, stock: Stock) -> str | None:
        """How to install what a pipeline needs, if that is not where it would run."""
        needed = stock.requirement
        return self.pythons[self.framework or needed.framework].lack(needed)


def checked_request(
    work: Workload,
    pipelines: Iterable[str] | None,
    *,
    gpus: int | Iterable[int] | None,
    device: str | None,
    step_ms: float | None,
    epochs: int | None,
    repeats: int | None,
    budget_s: float | None,
    timeout_s: float,
    tile: bool,
    in_flight: int,
    global_batch: int | None = None,
    framework: str | None = None,
    tensorflow_python: str | os.PathLike[str] | None = None,
    torch_python: str | os.PathLike[str] | None = None,
    launch: Launch | None = None,
    cold: bool = False,
    xla: bool = False,
    step_from: str | os.PathLike[str] | None = None,
    needs_tensorflow: bool = False,
) -> Request:
    if not isinstance(work, Workload):
        raise FeedbenchError(f"compare takes a workload, not {work!r}. See feedbench.workload.")
    specs, counts = pipeline_specs(pipelines), gpu_counts(gpus, launch)
    if launch and pipelines is None and framework is None:
        suited = (launch.framework, None)
        specs = [
            spec for spec in specs if spec.stock and spec.stock.requirement.framework in suited
        ]
    for name, count in {"The number of epochs": epochs, "The number of repeats": repeats}.items():
        if count is not None:
            require_count(name, count)
    if budget_s is not None:
        require_duration("The time budget", budget_s)
    require_duration("The timeout", timeout_s)
    if launch and step_ms == 0 and counts[-1] > 1:
        raise FeedbenchError(
            "Across ranks, a step of 0 ms would time only the messages that keep them in step. "
            "Give a step time; the result then has the loaders' flat-out rate too."
        )
    if global_batch is not None:
        work = replace(work, batch_size=_shared_evenly(global_batch, counts))
    if cold and not disk.CAN_EVICT:
        raise FeedbenchError("This system cannot evict files from its page cache. Drop --cold.")
    if cold and isinstance(work.source, OwnSource) and not work.source.span_of(0):
        raise FeedbenchError(
            f"--cold cannot tell which files {work.name} reads. Make its samples a list of paths, "
            "or drop --cold."
        )
    facts, framework = machine.describe(), _one_framework(framework, launch)
    here = min(counts[-1], launch.local_world) if launch else counts[-1]
    step = model_choice.step(work, step_ms, step_from, framework, xla=xla)
    spec, access = choice.preferred(work, device, step, in_flight), cuda_access.CudaAccess()
    chosen = pythons.chosen({"tensorflow": tensorflow_python, "torch": torch_python})
    if spec.kind == "cuda":
        only = model_choice.framework(work, spec, framework)
        useful, required = _frameworks(specs, only, device, are_named=pipelines is not None)
        extra = {"tensorflow"} if needs_tensorflow else set()
        installed = {
            name: chosen[name]
            for name, needed in frameworks.FOR_MODELS.items()
            if name in useful | extra and not chosen[name].lack(needed)
        }
        own_gpu = launch.local_rank % here if launch else 0  # a rank past those runs no row
        access = cuda_access.for_run(facts["gpus"], here, installed, required | extra, own_gpu)
        if access.obstacle:
            spec = choice.without_cuda(work, device, in_flight, access.obstacle)
    framework = model_choice.framework(work, spec, framework)
    request = Request(
        model_choice.with_xla(work, framework) if xla else work,
        specs,
        counts,
        spec,
        epochs,
        repeats,
        budget_s,
        timeout_s,
        tile,
        facts,
        global_batch is not None,
        framework,
        chosen,
        launch,
        bool(cold),
        step_from,
        access.without_cuda,
    )
    if not tile:
        request.work_on(counts[-1]).steps_per_epoch(counts[-1])
    _require_frameworks(request, are_named=pipelines is not None)
    return request


def pipeline_specs(pipelines: Iterable[str] | None) -> list[_registry.PipelineSpec]:
    """None is the default set, installed or not."""
    if pipelines is None:
        return [_registry.parse(name) for name in _registry.DEFAULT]
    specs = list({spec.label: spec for spec in map(_registry.parse, names_in(pipelines))}.values())
    if not specs:
        raise FeedbenchError(f"Name at least one pipeline: {', '.join(_registry.STOCK)}.")
    return specs


def names_in(names: Iterable[str]) -> list[str]:
    """A string is a comma-separated list."""
    if isinstance(names, str):
        return [name.strip() for name in names.split(",") if name.strip()]
    return list(names)


def _frameworks(
    specs: Sequence[_registry.PipelineSpec],
    only: str | None,
    device: str | None,
    *,
    are_named: bool,
) -> tuple[set[str], set[str]]:
    """Those whose model the run could train, and those without which a named pipeline could not."""
    if only:
        return {only}, {only}
    every = set(frameworks.FOR_MODELS)
    if device is None and not all(spec.stock for spec in specs):
        return every, every  # a user's builder shows its own only when it runs
    natives = {spec.stock and spec.stock.requirement.framework for spec in specs}
    own = {name for name in natives if name}
    return every if None in natives else own, own if are_named else set()


def _require_frameworks(request: Request, *, are_named: bool) -> None:
    lacks = {name: request.lack_for_model(name) for name in frameworks.FOR_MODELS}
    if request.framework and lacks[request.framework]:
        raise FeedbenchError(f"The model cannot run: {lacks[request.framework]}")
    if request.device.kind != "emulated" and all(lacks.values()):
        raise FeedbenchError(f"Training on {request.device.kind} cannot run: {lacks['torch']}")
    for spec in request.specs if are_named else []:
        if spec.stock and (advice := request.lack(spec.stock)):
            raise FeedbenchError(f"{spec.label} cannot run: {advice}")


def _one_framework(framework: str | None, launch: Launch | None) -> str | None:
    if framework is not None and framework not in frameworks.FOR_MODELS:
        raise unknown_name("framework", str(framework), frameworks.FOR_MODELS)
    if launch and framework not in (None, launch.framework):
        raise FeedbenchError(
            f"{launch.engine} cannot run {frameworks.FOR_MODELS[str(framework)].title}'s model. "
            f"Use --framework {launch.framework}, or leave it out."
        )
    return launch.framework if launch else framework


def _shared_evenly(global_batch: int, counts: list[int]) -> int:
    require_count("The global batch", global_batch)
    if uneven := [count for count in counts if global_batch % count]:
        raise FeedbenchError(
            f"A global batch of {global_batch:,} cannot be shared evenly by {uneven[0]} GPUs. "
            f"Use a multiple of {math.lcm(*counts)}."
        )
    return int(global_batch)


def gpu_counts(gpus: int | Iterable[int] | None, launch: Launch | None) -> list[int]:
    if gpus is None:
        gpus = [launch.local_world, launch.world] if launch else 1
    counts = list(gpus) if isinstance(gpus, Iterable) and not isinstance(gpus, str) else [gpus]
    for count in counts:
        require_count("The number of GPUs", count)
    ordered = sorted({1, *map(int, counts)})  # scaling is measured against one GPU
    if launch and ordered[-1] > launch.world:
        raise FeedbenchError(
            f"Each GPU needs a rank, and this launch has {plural(launch.world, 'rank')}, not "
            f"{ordered[-1]:,}. Leave out --gpus, or start more ranks."
        )
    if not launch and ordered[-1] > _MOST_REPLICAS:
        raise FeedbenchError(
            f"All replicas run on this one host, so use at most {_MOST_REPLICAS} GPUs, "
            f"not {ordered[-1]:,}."
        )
    return ordered
