"""A Request is what a comparison is asked to do, checked in full before any work starts."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from feedbench import frameworks, machine
from feedbench.commands.ceiling.step_from import step_for
from feedbench.commands.compare.cluster.launch import Launch
from feedbench.commands.compare.screen import Screen
from feedbench.data.own import OwnSource
from feedbench.devices import choice, cuda_access
from feedbench.devices.choice import DeviceSpec
from feedbench.errors import FeedbenchError, require_count, require_duration, unknown_name
from feedbench.jobs import pythons
from feedbench.machine import disk
from feedbench.names import DEFAULT_TIMEOUT_S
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
        """Returns the largest row's replicas on rank 0's host. `hosts` are the ranks', if any."""
        return hosts[: self.gpus[-1]].count(hosts[0]) if hosts else self.gpus[-1]

    def is_crowded(self, hosts: Sequence[str]) -> bool:
        return bool(self.replicas_here(hosts) > self.machine["usable_cores"])

    def lack_for_model(self, framework: str) -> str | None:
        """Returns how to install a framework, or None if its Python has it."""
        return self.pythons[framework].lack(frameworks.FOR_MODELS[framework])

    def lack(self, stock: Stock) -> str | None:
        """Returns how to install what a pipeline needs, or None if that is where it would run."""
        needed = stock.requirement
        return self.pythons[self.framework or needed.framework].lack(needed)


def checked_request(
    work: Workload,
    pipelines: Iterable[str] | None,
    *,
    gpus: int | Iterable[int] | None = None,
    device: str | None = None,
    step_ms: float | None = None,
    epochs: int | None = None,
    repeats: int | None = None,
    budget_s: float | None = None,
    timeout_s: float = DEFAULT_TIMEOUT_S,
    tile: bool = True,
    in_flight: int = 1,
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
    """Checks the arguments of `feedbench.compare`, and settles the device and the frameworks."""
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
    step = _emulated_step(work, step_ms, step_from, framework, xla=xla)
    spec, access = choice.preferred(work, device, step, in_flight), cuda_access.CudaAccess()
    chosen = pythons.chosen({"tensorflow": tensorflow_python, "torch": torch_python})
    if spec.kind == "cuda":
        only = _model_framework(work, spec, framework)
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
    framework = _model_framework(work, spec, framework)
    request = Request(
        _with_xla(work, framework) if xla else work,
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
    """Parses the names of pipelines. None gives the default set, installed or not."""
    if pipelines is None:
        return [_registry.parse(name) for name in _registry.DEFAULT]
    specs = list({spec.label: spec for spec in map(_registry.parse, names_in(pipelines))}.values())
    if not specs:
        raise FeedbenchError(f"Name at least one pipeline: {', '.join(_registry.STOCK)}.")
    return specs


def names_in(names: Iterable[str]) -> list[str]:
    """Returns names as a list, and splits a single string at its commas."""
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
    """Returns the frameworks whose model the run could train, and those that it must."""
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


def _emulated_step(
    work: Workload,
    step_ms: float | None,
    ceiling: str | os.PathLike[str] | None,
    framework: str | None,
    *,
    xla: bool,
) -> tuple[float, str] | None:
    """Returns the step time that the user asked for, and where it comes from."""
    if ceiling is not None and step_ms is not None:
        raise FeedbenchError("Give --step-ms or --step-from, not both.")
    if ceiling is not None:
        return step_for(ceiling, work.name, work.model.input_shape, work.batch_size, framework, xla)
    if step_ms is None:
        return None
    require_duration("The step time", step_ms, allow_zero=True)
    return float(step_ms), "set by the user"


def _model_framework(work: Workload, device: DeviceSpec, named: str | None) -> str | None:
    """Returns the framework whose model every pipeline must feed, if there is one."""
    built_in = work.model.frameworks
    if named and named not in built_in:
        raise FeedbenchError(
            f"{work.name} has no {named}_model. Give it one, or run it in {built_in[0]}."
        )
    only = built_in[0] if len(built_in) == 1 and device.kind != "emulated" else None
    return named or only


def _with_xla(work: Workload, framework: str | None) -> Workload:
    if framework == "torch" or "tensorflow" not in work.model.frameworks:
        raise FeedbenchError(
            "XLA compiles TensorFlow's model, and this run has PyTorch's. Drop --xla."
        )
    if obstacle := work.model.xla_obstacle:
        raise FeedbenchError(f"{obstacle.rstrip('.')}. Drop --xla.")
    return replace(work, model=replace(work.model, xla=True))
