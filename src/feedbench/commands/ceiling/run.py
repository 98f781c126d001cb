"""Runs `ceiling` from start to end, and makes its result."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from time import monotonic

from feedbench import machine
from feedbench.commands.ceiling import request, rules
from feedbench.commands.ceiling.jobs.model_step import Unsupported
from feedbench.commands.ceiling.jobs.row import RowJob
from feedbench.commands.ceiling.result import CeilingResult
from feedbench.commands.ceiling.rows import CeilingRow
from feedbench.commands.ceiling.sizing import Sizer
from feedbench.devices import cuda_access
from feedbench.jobs import job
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


@dataclass
class _Entry:
    row: CeilingRow
    work: Workload
    is_settled: bool = False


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
        self._entries = [
            _Entry(row, work) for work in works for row in request.rows_for(work, choices, gpus)
        ]
        for entry in self._entries:
            cause = request.obstacle(entry.row, entry.work, pythons[entry.row.framework], gpus)
            entry.row.reasons = [cause or "the run was stopped first"]
            entry.is_settled = cause is not None
        self._leave_out_frameworks_without_cuda()
        self._warnings = request.unused(works, choices, [entry.row for entry in self._entries])
        super().__init__(began)

    def has_failed(self, result: CeilingResult) -> bool:
        statuses = {row.status for row in result.rows}
        return "failed" in statuses or "ok" not in statuses

    def result(self) -> CeilingResult:
        rows = [entry.row for entry in self._entries]
        return CeilingResult(
            created=self.created,
            machine=self._machine,
            run={
                "finished": not self._waiting(),
                "elapsed_s": monotonic() - self.began,
                "budget_s": self._budget_s,
                "log": str(self.log),
                "pythons": described(self._pythons),
            },
            rows=rows,
            against_cpu=rules.against_cpu(rows),
            findings=rules.findings(rows),
            warnings=self._warnings,
            conclusion=rules.conclude(rows),
        )

    def _leave_out_frameworks_without_cuda(self) -> None:
        on_gpu = [entry for entry in self._waiting() if entry.row.on_gpu]
        used = {entry.row.framework: self._pythons[entry.row.framework] for entry in on_gpu}
        first = min((int(entry.row.device.partition(":")[2]) for entry in on_gpu), default=0)
        obstacles = cuda_access.obstacles(self._machine["gpus"], 1, used, first)
        for entry in on_gpu:
            if cause := obstacles.get(entry.row.framework):
                entry.row.reasons, entry.is_settled = [cause], True

    def _waiting(self) -> list[_Entry]:
        return [entry for entry in self._entries if not entry.is_settled]

    def _seconds_left(self) -> float:
        return max(0, self.began + self._budget_s - monotonic())

    def _share_s(self) -> float:
        """Returns the next row's time. With no budget given, earlier rows take none of it."""
        return self._seconds_left() / len(self._waiting()) if self._is_strict else self._budget_s

    def _measure(self, progress: Progress) -> None:
        with opened(self.log, self._timeout_s, progress) as runner:
            if self._is_strict:
                runner.deadline = self.began + self._budget_s
            if self._waiting():  # now, since an import would disturb a timed step
                progress("Importing the frameworks")
                runner.prepare([self._server(entry.row) for entry in self._waiting()])
            for work, entries in groupby(self._waiting(), key=lambda entry: entry.work):
                self._measure_workload(list(entries), runner.store(work, "work"), runner)
                runner.warn_unless_alone(self._warnings)

    def _measure_workload(self, entries: list[_Entry], stored: Path, runner: Runner) -> None:
        on_cpu = [entry.row for entry in entries if not entry.row.on_gpu]
        sizer = Sizer(on_cpu, stored, partial(self._run_job, runner), min(self._share_s(), _ROW_S))
        for entry in entries:
            entry.row, entry.is_settled = self._outcome(entry.row, stored, runner, sizer), True
            self.save()

    def _outcome(self, row: CeilingRow, file: Path, runner: Runner, sizer: Sizer) -> CeilingRow:
        row = replace(row, reasons=[])
        try:
            if not row.on_gpu:
                row = sizer.shrunk(row) if self._may_shrink else row
                sizer.require_room(row, self._seconds_left() if self._is_strict else self._budget_s)
            row = self._run_job(runner, row.label, row, RowJob(row, file, self._share_s()))
        except (Unsupported, OutOfTime) as cause:
            return replace(row, reasons=[str(cause)])
        except JobFailed as failure:
            return replace(row, status="failed", reasons=[str(failure)])
        cores = plural(self._machine["usable_cores"], "core")
        return replace(row, device_name=row.device_name or f"{self._machine['cpu']}, {cores}")

    def _run_job(
        self, runner: Runner, title: str, row: CeilingRow, work: job.Job[Outcome | Unsupported]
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
            (outcome,) = runner.run(title, work, self._server(row), stop_if=require_memory).outcomes
        except JobFailed as failure:
            if _OUT_OF_MEMORY.search(str(failure)):
                raise JobFailed(f"memory ran out. Use a smaller --batch-size. {failure}") from None
            raise
        if isinstance(outcome, Unsupported):
            raise outcome
        return outcome

    def _server(self, row: CeilingRow) -> ServerSpec:
        # PyTorch's compiler may ask CUDA about its devices on import, which a fork cannot follow.
        own = [] if row.on_gpu else [f"{__package__}.jobs.in_{row.framework}"]
        modules = (RowJob.__module__, row.framework, *own)
        return ServerSpec(self._pythons[row.framework].executable, modules, row.on_gpu)
