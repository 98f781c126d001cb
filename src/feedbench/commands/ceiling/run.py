"""Runs `ceiling` from start to end, and makes its result."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from time import monotonic

from feedbench import machine
from feedbench.commands.ceiling import autotuning, crossover, opencl, request, rules
from feedbench.commands.ceiling.jobs.reference import ReferenceJob
from feedbench.commands.ceiling.jobs.row import RowJob
from feedbench.commands.ceiling.result import CeilingResult
from feedbench.commands.ceiling.rows import CeilingRow
from feedbench.commands.ceiling.sizing import Sizer
from feedbench.devices import cuda_access
from feedbench.frameworks import TORCH
from feedbench.jobs import job
from feedbench.jobs.host_load import HostLoad
from feedbench.jobs.pythons import Python, described
from feedbench.jobs.run import CommandRun
from feedbench.jobs.runner import JobFailed, Outcome, OutOfTime, Progress, Runner, opened
from feedbench.jobs.server_handle import ServerSpec
from feedbench.machine import memory
from feedbench.names import DEFAULT_BUDGET_S
from feedbench.units import plural, size_text
from feedbench.workloads.workload import Workload

_ROW_S = 40  # what a CPU's default batch size is fitted to
_KEPT_FREE = 0.1  # of the memory that was free when a job began
_OUT_OF_MEMORY = re.compile("OutOfMemory|ResourceExhausted|MemoryError|can't allocate memory")


class CeilingRun(CommandRun[CeilingResult]):
    """One run of `ceiling`."""

    heading = "The model alone."

    def __init__(
        self,
        works: Sequence[Workload],
        choices: request.Choices,
        pythons: Mapping[str | None, Python],
        budget_s: float | None,
        timeout_s: float,
        began: float,
    ) -> None:
        self._pythons, self._timeout_s = pythons, timeout_s
        self._budget_s, self._is_strict = budget_s or DEFAULT_BUDGET_S, budget_s is not None
        self._machine = machine.describe()
        gpus, self._may_shrink = len(self._machine["gpus"]), not choices.batch_sizes
        self._rows: list[CeilingRow] = []
        self._waiting: dict[int, Workload] = {}  # for each row that is still to run, by its number
        for work in works:
            for row in request.rows_for(work, choices, gpus):
                if not (cause := request.obstacle(row, work, self._python(row), gpus)):
                    self._waiting[len(self._rows)] = work
                self._rows.append(replace(row, reasons=[cause or "the run was stopped first"]))
        self._leave_out_frameworks_without_cuda()
        self._warnings = request.unused(works, choices, self._rows)
        self._crowding: list[str] = []
        super().__init__(began)

    def has_failed(self, result: CeilingResult) -> bool:
        statuses = {row.status for row in result.rows}
        return "failed" in statuses or "ok" not in statuses

    def result(self) -> CeilingResult:
        rows = list(self._rows)
        return CeilingResult(
            created=self.created,
            machine=self._machine,
            run={
                "finished": not self._waiting,
                "host_was_busy": bool(self._crowding),
                "elapsed_s": monotonic() - self.began,
                "budget_s": self._budget_s,
                "log": str(self.log),
                "pythons": described(self._pythons),
            },
            rows=rows,
            against_cpu=crossover.against_cpu(rows),
            autotuning=autotuning.entries(rows),
            findings=rules.findings(rows),
            warnings=self._warnings + self._crowding,
            conclusion=rules.conclude(rows),
        )

    def _leave_out_frameworks_without_cuda(self) -> None:
        on_gpu = {n: self._rows[n] for n in self._waiting if self._rows[n].on_cuda}
        used = {row.framework: self._pythons[row.framework] for row in on_gpu.values()}
        first = min((row.device_index for row in on_gpu.values()), default=0)
        obstacles = cuda_access.obstacles(self._machine["gpus"], 1, used, first)
        for number, row in on_gpu.items():
            if cause := obstacles.get(row.framework):
                self._give_up(number, job.Unsupported(cause))

    def _find_opencl_devices(self, runner: Runner) -> None:
        """Puts each OpenCL row on its device, or gives it the reason why there is none."""
        if not (numbers := [n for n in self._waiting if self._rows[n].on_opencl]):
            return
        try:
            server = self._server(self._rows[numbers[0]])
            listing = runner.run("Looking for OpenCL devices", opencl.DevicesJob(), server)
        except (OutOfTime, JobFailed) as cause:
            for number in numbers:
                self._give_up(number, cause)
            return
        (devices,) = listing.outcomes
        for number in numbers:
            try:
                if (placed := opencl.placed(self._rows[number], devices)) in self._rows:
                    raise job.Unsupported(f"--device opencl is {placed.device}, which has its row")
                self._rows[number] = placed
            except job.Unsupported as cause:
                self._give_up(number, cause)
        used = {self._rows[number].device for number in numbers if number in self._waiting}
        if 0 < len(used) < len(devices):
            self._warnings.append(f"The OpenCL devices are {opencl.roll(devices)}.")

    def _give_up(self, number: int, cause: Exception) -> None:
        self._rows[number] = _unmeasured(self._rows[number], cause)
        del self._waiting[number]

    def _seconds_left(self) -> float:
        return max(0, self.began + self._budget_s - monotonic())

    def _share_s(self) -> float:
        """Returns the next row's time. With no budget given, earlier rows take none of it."""
        return self._seconds_left() / len(self._waiting) if self._is_strict else self._budget_s

    def _measure(self, progress: Progress) -> None:
        load = HostLoad()
        with opened(self.log, self._timeout_s, progress) as runner:
            if self._is_strict:
                runner.deadline = self.began + self._budget_s
            if self._waiting:  # now, since an import would disturb a timed step
                progress("Importing the frameworks")
                runner.prepare([self._server(self._rows[number]) for number in self._waiting])
            self._find_opencl_devices(runner)
            for work, numbers in groupby(list(self._waiting), key=self._waiting.get):
                self._measure_workload(list(numbers), runner.store(work, "work"), runner)
                runner.warn_unless_alone(self._warnings)
        self._crowding = load.warnings("the steps, a CPU's above all,")

    def _measure_workload(self, numbers: list[int], stored: Path, runner: Runner) -> None:
        on_cpu = [self._rows[number] for number in numbers if self._rows[number].device == "cpu"]
        sizer = Sizer(on_cpu, stored, partial(self._run_job, runner), min(self._share_s(), _ROW_S))
        for number in numbers:
            self._rows[number] = self._outcome(self._rows[number], stored, runner, sizer)
            del self._waiting[number]
            self.save()

    def _outcome(self, row: CeilingRow, file: Path, runner: Runner, sizer: Sizer) -> CeilingRow:
        row = replace(row, reasons=[], notes=[])
        try:
            if row.device == "cpu":
                row = sizer.shrunk(row) if self._may_shrink else row
                sizer.require_room(row, self._seconds_left() if self._is_strict else self._budget_s)
            elif not row.on_gpu and self._may_shrink:
                row = sizer.like_the_cpu(row)
            if autotuning.leads_a_pair(row, (self._rows[number] for number in self._waiting)):
                # Or it alone would read cuDNN from disk and fill the driver's cache of kernels.
                trial = RowJob(replace(row, autotune=False, compiled=False), file, 0, True)
                self._run_job(runner, f"Warming up for {row.label}", row, trial)
            losses = self._reference_losses(row, file, runner) if row.on_opencl else ()
            work = RowJob(row, file, self._share_s(), self._is_strict, losses)
            row = self._run_job(runner, row.label, row, work)
        except (job.Unsupported, OutOfTime, JobFailed) as cause:
            return _unmeasured(row, cause)
        cores = plural(self._machine["usable_cores"], "core")
        return replace(row, device_name=row.device_name or f"{self._machine['cpu']}, {cores}")

    def _reference_losses(self, row: CeilingRow, file: Path, runner: Runner) -> Sequence[float]:
        """Returns PyTorch's first losses, or else none, with a note in the row that says why."""
        on_cpu = replace(row, framework="torch", device="cpu")
        if not (cause := self._python(on_cpu).lack(TORCH)):
            title = f"Working out {row.workload}'s losses in PyTorch"
            try:
                return self._run_job(runner, title, on_cpu, ReferenceJob(file, row.batch_size))
            except JobFailed as failure:
                cause = f"in PyTorch, {failure}"
        row.notes.append(f"its loss was not checked: {cause}")
        return ()

    def _run_job(
        self, runner: Runner, title: str, row: CeilingRow, work: job.Job[Outcome]
    ) -> Outcome:
        """Runs a job for a row, and ends it before it takes all of the machine's memory."""
        floor = _KEPT_FREE * memory.room().free

        def require_memory() -> None:
            if (free := memory.room().free) < floor:
                raise JobFailed(
                    f"it was stopped with only {size_text(free)} of memory left. Use a smaller "
                    "--batch-size"
                )

        try:
            return runner.run(title, work, self._server(row), stop_if=require_memory).outcomes[0]
        except JobFailed as failure:
            if _OUT_OF_MEMORY.search(str(failure)):
                raise JobFailed(f"memory ran out. Use a smaller --batch-size. {failure}") from None
            raise

    def _python(self, row: CeilingRow) -> Python:
        return self._pythons[None if row.on_opencl else row.framework]

    def _server(self, row: CeilingRow) -> ServerSpec:
        modules = [RowJob.__module__]
        if not row.on_opencl:  # a job tells tinygrad where its cache is before importing it
            modules.append(row.framework)
        if row.device == "cpu":
            # PyTorch's compiler may ask CUDA about its devices on import, which no fork can follow.
            modules.append(f"{__package__}.jobs.in_{row.framework}")
        # Hiding NVIDIA's GPUs from CUDA would hide them from OpenCL too.
        return ServerSpec(self._python(row).executable, tuple(modules), row.device != "cpu")


def _unmeasured(row: CeilingRow, cause: Exception) -> CeilingRow:
    status = "failed" if isinstance(cause, JobFailed) else "skipped"
    return replace(row, status=status, reasons=[str(cause)])
