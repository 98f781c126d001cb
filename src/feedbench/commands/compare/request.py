"""A Request is what a comparison is asked to do, checked in full before any work starts."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from feedbench import frameworks, machine
from feedbench.commands.ceiling.step_from import step_for
from feedbench.commands.compare.cluster.launch import Launch
from feedbench.commands.compare.screen import Screen
from feedbench.devices import choice, cuda_access
from feedbench.errors import FeedbenchError, require_count, require_duration, unknown_name
from feedbench.jobs import pythons
from feedbench.machine import disk
from feedbench.names import DEFAULT_TIMEOUT_S
from feedbench.pipelines import _specs
from feedbench.pipelines._settings import Stock
from feedbench.units import plural
from feedbench.workloads.workload import Workload

_MOST_REPLICAS = 64


class Request:
    """Checks the arguments of `feedbench.compare`, and settles the device and the frameworks."""

    def __init__(
        self,
        work: Workload,
        pipelines: Iterable[str] | None,
        *,
        gpus: int | Iterable[int] | None = None,
        device: str | None = None,
        step_ms: float | None = None,
        epochs: int | None = None,
        repeats: int | None = None,  # None: the default, or fewer if the budget runs out
        budget_s: float | None = None,  # None: the default, but every row runs at least once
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
    ) -> None:
        if not isinstance(work, Workload):
            raise FeedbenchError(f"compare takes a workload, not {work!r}. See feedbench.workload.")
        self.epochs, self.repeats, self.tile, self.cold = epochs, repeats, tile, bool(cold)
        self.budget_s, self.timeout_s = budget_s, timeout_s
        self.launch, self.step_from, self.screen = launch, step_from, Screen()
        self.specs, self.gpus = pipeline_specs(pipelines), gpu_counts(gpus, launch)
        self._are_named = pipelines is not None
        if pipelines is None:
            self.specs = [each for each in self.specs if not each.misfit(work)]
        elif all(each.misfit(work) for each in self.specs):
            raise FeedbenchError(f"{self.specs[0].label} cannot run: {self.specs[0].misfit(work)}")
        if launch and pipelines is None and framework is None:
            self.specs = [each for each in self.specs if _native(each) in (launch.framework, None)]
        self._require_lengths(step_ms)
        self.is_strong = global_batch is not None  # whether the GPUs share one batch
        if global_batch is not None:
            work = _with_global_batch(work, global_batch, self.gpus)
        self.work = work  # as it runs on one GPU
        if cold:
            _require_evictable(work)
        self.machine = machine.describe()
        self.framework = _one_framework(framework, launch)  # whose model every pipeline feeds
        step = self._emulated_step(step_ms, xla=xla)
        self.device = choice.preferred(self.work, device, step, in_flight)  # for one GPU
        self.pythons = pythons.chosen({"tensorflow": tensorflow_python, "torch": torch_python})
        self.without_cuda: Mapping[str | None, str] = {}  # why a framework is left out, on cuda
        if self.device.kind == "cuda":
            access = self._cuda_access(device, {"tensorflow"} if needs_tensorflow else set())
            self.without_cuda = access.without_cuda
            if access.obstacle:
                self.device = choice.without_cuda(self.work, device, in_flight, access.obstacle)
        self.framework = self._model_framework()
        if xla:
            self.work = _with_xla(self.work, self.framework)
        if not tile:
            self.work_on(self.gpus[-1]).steps_per_epoch(self.gpus[-1])
        self._require_frameworks()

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

    def _require_lengths(self, step_ms: float | None) -> None:
        for name, count in {"epochs": self.epochs, "repeats": self.repeats}.items():
            if count is not None:
                require_count(f"The number of {name}", count)
        if self.budget_s is not None:
            require_duration("The time budget", self.budget_s)
        require_duration("The timeout", self.timeout_s)
        if self.launch and step_ms == 0 and self.gpus[-1] > 1:
            raise FeedbenchError(
                "Across ranks, a step of 0 ms would time only the messages that keep them in step. "
                "Give a step time; the result then has the loaders' flat-out rate too."
            )

    def _emulated_step(self, step_ms: float | None, *, xla: bool) -> tuple[float, str] | None:
        """Returns the step time that the user asked for, and where it comes from."""
        if self.step_from is not None and step_ms is not None:
            raise FeedbenchError("Give --step-ms or --step-from, not both.")
        if self.step_from is not None:
            work, shape = self.work, self.work.model.input_shape
            return step_for(self.step_from, work.name, shape, work.batch_size, self.framework, xla)
        if step_ms is None:
            return None
        require_duration("The step time", step_ms, allow_zero=True)
        return float(step_ms), "set by the user"

    def _model_framework(self) -> str | None:
        """Returns the framework whose model every pipeline must feed, if there is one."""
        named, built_in = self.framework, self.work.model.frameworks
        if named and named not in built_in:
            raise FeedbenchError(
                f"{self.work.name} has no {named}_model. Give it one, or run it in {built_in[0]}."
            )
        only = built_in[0] if len(built_in) == 1 and self.device.kind != "emulated" else None
        return named or only

    def _cuda_access(self, named_device: str | None, extra: set[str]) -> cuda_access.CudaAccess:
        """Asks the frameworks whose model the run could train whether they can use the GPUs."""
        every, natives = set(frameworks.FOR_MODELS), set(map(_native, self.specs))
        if only := self._model_framework():
            useful = required = {only}
        elif named_device is None and not all(spec.stock for spec in self.specs):
            useful = required = every  # a user's builder shows its own only when it runs
        else:
            useful = every if None in natives else every & natives
            required = every & natives if self._are_named else set()
        installed = {
            name: self.pythons[name]
            for name in frameworks.FOR_MODELS
            if name in useful | extra and not self.lack_for_model(name)
        }
        launch = self.launch
        here = min(self.gpus[-1], launch.local_world) if launch else self.gpus[-1]
        own_gpu = launch.local_rank % here if launch else 0  # a rank past those runs no row
        return cuda_access.for_run(self.machine["gpus"], here, installed, required | extra, own_gpu)

    def _require_frameworks(self) -> None:
        lacks = {name: self.lack_for_model(name) for name in frameworks.FOR_MODELS}
        if self.framework and lacks[self.framework]:
            raise FeedbenchError(f"The model cannot run: {lacks[self.framework]}")
        if self.device.kind != "emulated" and all(lacks.values()):
            raise FeedbenchError(f"Training on {self.device.kind} cannot run: {lacks['torch']}")
        for spec in self.specs if self._are_named else []:
            if spec.stock and not spec.misfit(self.work) and (advice := self.lack(spec.stock)):
                raise FeedbenchError(f"{spec.label} cannot run: {advice}")


def pipeline_specs(pipelines: Iterable[str] | None) -> list[_specs.PipelineSpec]:
    """Parses the names of pipelines. None gives every default one, whether it can run or not."""
    if pipelines is None:
        return [_specs.parse(name) for name in _specs.DEFAULT]
    specs = list({spec.label: spec for spec in map(_specs.parse, names_in(pipelines))}.values())
    if not specs:
        raise FeedbenchError(f"Name at least one pipeline: {', '.join(_specs.STOCK)}.")
    return specs


def names_in(names: Iterable[str]) -> list[str]:
    """Returns names as a list, and splits a single string at its commas."""
    if isinstance(names, str):
        return [name.strip() for name in names.split(",") if name.strip()]
    return list(names)


def _native(spec: _specs.PipelineSpec) -> str | None:
    return spec.stock.requirement.framework if spec.stock else None


def _require_evictable(work: Workload) -> None:
    if not disk.CAN_EVICT:
        raise FeedbenchError("This system cannot evict files from its page cache. Drop --cold.")
    if work.source.kind == "own" and not work.source.span_of(0):
        raise FeedbenchError(
            f"--cold cannot tell which files {work.name} reads. Make its samples a list of paths, "
            "or drop --cold."
        )


def _one_framework(framework: str | None, launch: Launch | None) -> str | None:
    if framework is not None and framework not in frameworks.FOR_MODELS:
        raise unknown_name("framework", str(framework), frameworks.FOR_MODELS)
    if launch and framework not in (None, launch.framework):
        raise FeedbenchError(
            f"{launch.engine} cannot run {frameworks.FOR_MODELS[str(framework)].title}'s model. "
            f"Use --framework {launch.framework}, or leave it out."
        )
    return launch.framework if launch else framework


def _with_global_batch(work: Workload, global_batch: int, counts: list[int]) -> Workload:
    require_count("The global batch", global_batch)
    if uneven := [count for count in counts if global_batch % count]:
        raise FeedbenchError(
            f"A global batch of {global_batch:,} cannot be shared evenly by {uneven[0]} GPUs. "
            f"Use a multiple of {math.lcm(*counts)}."
        )
    return replace(work, batch_size=int(global_batch))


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


def _with_xla(work: Workload, framework: str | None) -> Workload:
    if framework == "torch" or "tensorflow" not in work.model.frameworks:
        raise FeedbenchError(
            "XLA compiles TensorFlow's model, and this run has PyTorch's. Drop --xla."
        )
    if obstacle := work.model.xla_obstacle:
        raise FeedbenchError(f"{obstacle.rstrip('.')}. Drop --xla.")
    return replace(work, model=replace(work.model, xla=True))
