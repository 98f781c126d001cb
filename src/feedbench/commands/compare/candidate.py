"""A Candidate is one pipeline in a comparison, and all that is known of it so far."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from feedbench import frameworks
from feedbench.commands.compare.checks import Problem, ids, values
from feedbench.commands.compare.jobs.cache_sampler import CacheSamples
from feedbench.commands.compare.jobs.check import Checked
from feedbench.commands.compare.jobs.side import Profiled
from feedbench.commands.compare.jobs.timed import Timed
from feedbench.commands.compare.plan import EpochPlan, RepeatCost
from feedbench.commands.compare.request import Request
from feedbench.commands.compare.result import SYNTHETIC
from feedbench.data.source import Array
from feedbench.jobs.pythons import Python
from feedbench.jobs.runner import Finished
from feedbench.jobs.server_handle import ServerSpec
from feedbench.machine.gpu_watch import GpuSamples
from feedbench.pipelines._registry import PipelineSpec
from feedbench.timing import metrics, timeline
from feedbench.workloads import buckets, layout
from feedbench.workloads.workload import Workload

_JOBS = (Checked.__module__, Timed.__module__)


@dataclass(frozen=True)
class Repeat:
    """The figures of one timed run of a row."""

    measurement: metrics.Measurement
    step_ms: Array
    idle_method: str
    startup_s: float
    memory_bytes: int
    cache_bytes_by_epoch: list[int]
    mixing: float
    epoch_seconds: Array
    epoch_idle_fractions: Array
    cache_samples: list[CacheSamples]  # by each process, if the job was watched
    input_waits: Array  # see metrics.waits
    replica_waits: Array
    load: float  # of one replica's timed batches
    handover_s: list[float]  # in each process that hands batches over
    gpu_samples: list[GpuSamples]
    disk_read_bytes: int | None
    timed_epochs: int
    course: dict[str, Any]  # see stretches


@dataclass
class Runs:
    """All that has been measured of one candidate on one number of GPUs."""

    repeats: list[Repeat] = field(default_factory=list)
    epoch: EpochPlan | None = None  # its own, once it has run
    problems: list[Problem] = field(default_factory=list)
    failure: str | None = None
    untimable: bool = False
    as_found: bool = False  # see CacheOptions
    last_s: float = 0  # how long the latest repeat took
    profiled: list[Profiled] = field(default_factory=list)
    exchange_s: float | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def is_timed(self) -> bool:
        return bool(self.repeats) and not self.failure

    def add(
        self,
        finished: Finished[Timed],
        epoch: EpochPlan,
        work: Workload,
        settling: int,
        *,
        check: bool,
    ) -> None:
        """Adds a finished repeat, or the problem with what it delivered.

        The first `settling` of the plan's timed epochs count as warm-up too.
        """
        warm_up = epoch.steps * (1 + settling)
        self.last_s, processes = finished.seconds, finished.outcomes
        due = epoch.steps * (1 + epoch.timed_epochs)
        if (steps := min(process.timeline.steps for process in processes)) < due:
            self.problems = [Problem(f"it drops samples: it ended after {steps} of {due} steps")]
            self.untimable = True
            return
        kinds = {(i.ndim, i.dtype.kind) for each in processes for step in each.ids for i in step}
        if kinds - {(1, "i"), (1, "u")}:
            self.problems, self.untimable = [Problem("its ids are not a row of integers")], True
            return
        delivered = [
            np.concatenate([batch for process in processes for batch in process.ids[step]])
            for step in range(due)
        ]
        epochs = [delivered[start : start + epoch.steps] for start in range(0, due, epoch.steps)]
        global_batch = epoch.gpus * work.batch_size
        if check and not self.problems:
            self.problems = _id_problems(epochs, len(work), global_batch)
        if check and not self.problems and "x" in (batch := processes[0].first_batch):
            problem = (
                values.layout_problem(work, batch) or values.content_problem(work, batch, 0)[0]
            )
            self.problems = [problem] if problem else []
        timelines = [process.timeline for process in processes]
        whole = timeline.side_by_side(
            timeline.on_one_clock(timelines) if finished.apart else timelines
        )
        timed = (batch for each in processes for step in each.ids[warm_up:] for batch in step)
        reads = [process.disk_read_bytes for process in processes]
        self.repeats.append(
            Repeat(
                metrics.measurement(whole, warmup_steps=warm_up),
                metrics.step_ms(whole, warmup_steps=warm_up),
                processes[0].idle_method,
                max(process.startup_s for process in processes),
                max(finished.untimed_peak_bytes, sum(each.memory_bytes for each in processes)),
                np.sum([process.cache_bytes_by_epoch for process in processes], axis=0).tolist(),
                _mixing(epochs, work, global_batch) if check else 0,
                *metrics.by_epoch(whole, epoch.steps),
                [process.cache_samples for process in processes if process.cache_samples],
                *metrics.waits(whole, warmup_steps=warm_up),
                sum(layout.load(work, batch) for batch in timed) / epoch.gpus,
                [each.handover_s for each in processes if each.handover_s is not None],
                [gpu for process in processes for gpu in process.gpu_samples],
                None if None in reads else sum(filter(None, reads)),
                epoch.timed_epochs,
                metrics.stretches(whole, warmup_steps=warm_up),
            )
        )


def _mixing(epochs: list[list[Array]], work: Workload, global_batch: int) -> float:
    if work.lengths is None:
        return ids.mixing(epochs)
    return ids.mixing_within(epochs, buckets.bucket_of_each(work.lengths, global_batch))


def _id_problems(epochs: list[list[Array]], samples: int, global_batch: int) -> list[Problem]:
    if sizes := {len(step) for epoch in epochs for step in epoch} - {global_batch}:
        return [Problem(f"a step had {sizes.pop():,} samples, not {global_batch:,}")]
    return ids.coverage_problems(epochs, samples, global_batch) or ids.order_problems(epochs)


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
        native, missing = spec.stock.requirement.framework, request.lack(spec.stock)
    framework, runs = request.framework or native, {gpus: Runs() for gpus in request.gpus}
    missing = missing or request.without_cuda.get(framework)
    python, on_gpu = request.pythons[framework], request.device.kind == "cuda"
    return Candidate(spec, framework, native, python, on_gpu, runs, missing)
