"""A Candidate is one pipeline in a comparison, and all that is known of it so far."""

from dataclasses import dataclass, field

import numpy as np

from feedbench import frameworks
from feedbench.commands.compare.checks import Problem, ids, values
from feedbench.commands.compare.jobs.check import Checked
from feedbench.commands.compare.jobs.rigs.base import CacheOptions
from feedbench.commands.compare.jobs.side import Profiled
from feedbench.commands.compare.jobs.timed import Timed
from feedbench.commands.compare.plan import EpochPlan, RepeatCost
from feedbench.commands.compare.request import Request
from feedbench.commands.compare.result import SYNTHETIC
from feedbench.data.source import Array
from feedbench.jobs.pythons import Python
from feedbench.jobs.runner import Finished
from feedbench.jobs.server_handle import ServerSpec
from feedbench.pipelines._specs import PipelineSpec
from feedbench.timing import metrics, timeline
from feedbench.workloads import buckets, layout
from feedbench.workloads.workload import Workload

_JOBS = (Checked.__module__, Timed.__module__)


class Repeat:
    """The figures of one timed run of a row, whose first `warm_up` steps are not timed."""

    def __init__(
        self, finished: Finished[Timed], epoch: EpochPlan, work: Workload, warm_up: int
    ) -> None:
        processes, self.timed_epochs = finished.outcomes, epoch.timed_epochs
        own = [each.timeline for each in processes]
        whole = timeline.side_by_side(timeline.on_one_clock(own) if finished.apart else own)
        self.measurement = metrics.measurement(whole, warm_up)
        self.step_ms = metrics.step_ms(whole, warm_up)
        self.stretches = metrics.stretches(whole, warm_up)
        self.input_waits, self.replica_waits = metrics.waits(whole, warm_up)
        self.epoch_seconds, self.epoch_idle_fractions = metrics.by_epoch(whole, epoch.steps)
        self.idle_method, self.mixing = processes[0].idle_method, 0.0
        self.startup_s = max(each.startup_s for each in processes)
        self.memory_bytes = max(finished.untimed_peak_bytes, sum(p.memory_bytes for p in processes))
        self.cache_bytes_by_epoch = np.sum([p.cache_bytes_by_epoch for p in processes], 0).tolist()
        self.cache_samples = [each.cache_samples for each in processes if each.cache_samples]
        self.gpu_samples = [gpu for each in processes for gpu in each.gpu_samples]
        self.handover_s = [each.handover_s for each in processes if each.handover_s is not None]
        timed = (batch for each in processes for step in each.ids[warm_up:] for batch in step)
        self.load = sum(layout.load(work, batch) for batch in timed) / epoch.gpus  # of one replica
        self.cores_busy = sum(each.cores_busy for each in processes)
        reads = [each.disk_read_bytes for each in processes]
        self.disk_read_bytes = None if None in reads else sum(filter(None, reads))


@dataclass
class Runs:
    """All that has been measured of one candidate on one number of GPUs."""

    repeats: list[Repeat] = field(default_factory=list)
    epoch: EpochPlan | None = None  # its own, once it has run
    problems: list[Problem] = field(default_factory=list)
    failure: str | None = None
    untimable: bool = False
    watch: CacheOptions | None = None  # in a cache run
    last_s: float = 0  # how long the latest repeat took
    profiled: list[Profiled] = field(default_factory=list)
    exchange_s: float | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def is_timed(self) -> bool:
        return bool(self.repeats) and not self.failure

    def add(
        self, finished: Finished[Timed], epoch: EpochPlan, work: Workload, skip: int, *, check: bool
    ) -> None:
        """Adds a repeat whose first `skip` steps are warm-up, or the problem with its data."""
        self.last_s, processes = finished.seconds, finished.outcomes
        due = epoch.steps * (1 + epoch.timed_epochs)
        if problem := _untimable(processes, due):
            self.problems, self.untimable = [problem], True
            return
        repeat = Repeat(finished, epoch, work, skip)
        if check:
            steps = [
                np.concatenate([batch for each in processes for batch in each.ids[step]])
                for step in range(due)
            ]
            epochs = [steps[start : start + epoch.steps] for start in range(0, due, epoch.steps)]
            global_batch, first_batch = epoch.gpus * work.batch_size, processes[0].first_batch
            self.problems = self.problems or _problems(epochs, work, global_batch, first_batch)
            repeat.mixing = _mixing(epochs, work, global_batch)
        self.repeats.append(repeat)  # last, so that an interrupt leaves none that is unchecked


def _untimable(processes: list[Timed], due: int) -> Problem | None:
    if (steps := min(each.timeline.steps for each in processes)) < due:
        return Problem(f"it drops samples: it ended after {steps} of {due} steps")
    kinds = {(i.ndim, i.dtype.kind) for each in processes for step in each.ids for i in step}
    return Problem("its ids are not a row of integers") if kinds - {(1, "i"), (1, "u")} else None


def _mixing(epochs: list[list[Array]], work: Workload, global_batch: int) -> float:
    if work.lengths is None:
        return ids.mixing(epochs)
    return ids.mixing_within(epochs, buckets.bucket_of_each(work.lengths, global_batch))


def _problems(
    epochs: list[list[Array]], work: Workload, global_batch: int, batch: values.Batch
) -> list[Problem]:
    """Returns what is wrong with the ids, or else with the first batch if that was kept."""
    if sizes := {len(step) for epoch in epochs for step in epoch} - {global_batch}:
        return [Problem(f"a step had {sizes.pop():,} samples, not {global_batch:,}")]
    problems = ids.coverage_problems(epochs, len(work), global_batch) or ids.order_problems(epochs)
    if problems or "x" not in batch:
        return problems
    problem = values.layout_problem(work, batch) or values.content_problem(work, batch, 0)[0]
    return [problem] if problem else []


@dataclass(eq=False)
class Candidate:
    spec: PipelineSpec | None  # None for a framework's synthetic row
    framework: str | None  # of the model that it feeds
    native: str | None  # the framework of its batches
    python: Python
    on_gpu: bool
    runs: dict[int, Runs]
    missing: str | None = None  # why it cannot run here
    failure: str | None = None  # before any timing
    checked: Checked | None = None
    cost: RepeatCost | None = None
    losses: tuple[list[float], list[float]] | None = None  # its own, and the reference's
    cache_fits: bool | None = None  # the whole source, where only a subset is timed
    cache_note: str = ""  # on that
    flat_out_s: list[list[float]] = field(default_factory=list)  # see FlatOutJob; on the most GPUs

    @property
    def label(self) -> str:
        return self.spec.label if self.spec else SYNTHETIC

    @property
    def hands_over(self) -> bool:
        return self.native not in (None, self.framework)

    @property
    def server(self) -> ServerSpec:
        needed = [frameworks.FOR_MODELS[name] for name in (self.framework, self.native) if name]
        if self.spec and self.spec.stock:
            needed.append(self.spec.stock.requirement)
        modules = dict.fromkeys(module for each in needed for module in each.modules)
        return ServerSpec(self.python.executable, (*_JOBS, *modules), self.on_gpu)


def candidate_for(
    spec: PipelineSpec | None, request: Request, native: str | None = None
) -> Candidate:
    """Returns the candidate for a pipeline, or with no `spec` for a synthetic row."""
    missing = None
    if spec and spec.stock:
        native = spec.stock.requirement.framework
        missing = spec.misfit(request.work) or request.lack(spec.stock)
    framework, runs = request.framework or native, {gpus: Runs() for gpus in request.gpus}
    missing = missing or request.without_cuda.get(framework)
    python, on_gpu = request.pythons[framework], request.device.kind == "cuda"
    return Candidate(spec, framework, native, python, on_gpu, runs, missing)
