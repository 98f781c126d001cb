"""One run of `ceiling` from start to end, with its result saved as it grows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path
from time import monotonic

from feedbench import machine
from feedbench.commands.ceiling import crossover, request, rules
from feedbench.commands.ceiling.jobs.row import RowJob
from feedbench.commands.ceiling.launcher import Launcher
from feedbench.commands.ceiling.model_step import Unsupported
from feedbench.commands.ceiling.result import CeilingResult, CeilingRow
from feedbench.commands.ceiling.sizing import Sizer
from feedbench.devices import cuda_access
from feedbench.jobs import job, run_directory, run_files
from feedbench.jobs.pythons import Python
from feedbench.jobs.runner import JobFailed
from feedbench.names import DEFAULT_BUDGET_S
from feedbench.units import plural
from feedbench.workloads.workload import Workload

_ROW_S = 40  # what a CPU's default batch size is fitted to


@dataclass
class _Entry:
    row: CeilingRow
    work: Workload
    is_settled: bool = False


class Ceiling:
    def __init__(
        self,
        works: Sequence[Workload],
        choices: request.Choices,
        pythons: Mapping[str | None, Python],
        budget_s: float | None,
        timeout_s: float,
        began: float,
    ) -> None:
        self._pythons, self._timeout_s, self.began = pythons, timeout_s, began
        self._budget_s, self._is_strict = budget_s or DEFAULT_BUDGET_S, budget_s is not None
        self._created, self._machine = datetime.now(UTC), machine.describe()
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
        self.log, self.saved = run_files.new(self._created)

    def run(self, progress: Callable[[str], None]) -> CeilingResult:
        deadline = self.began + self._budget_s if self._is_strict else None
        with run_files.kept_at_the_end(self.result, self.saved), run_directory.opened() as place:
            launcher = Launcher(place, self.log, self._pythons, self._timeout_s, deadline, progress)
            launcher.prepare([entry.row for entry in self._waiting()])
            for work, entries in groupby(self._waiting(), key=lambda entry: entry.work):
                stored = job.store(work, place.scratch / "work.pickle")
                self._measure(list(entries), stored, launcher)
                run_directory.warn_unless_alone(place.scratch, self._warnings)
        return self.result()

    def result(self) -> CeilingResult:
        """What is known so far."""
        rows = [entry.row for entry in self._entries]
        others = {name: each for name, each in self._pythons.items() if each.executable}
        return CeilingResult(
            created=self._created.isoformat(timespec="seconds"),
            machine=self._machine,
            run={
                "finished": not self._waiting(),
                "elapsed_s": monotonic() - self.began,
                "budget_s": self._budget_s,
                "log": str(self.log),
                "pythons": {
                    name: {"path": python.executable, "versions": dict(python.versions)}
                    for name, python in others.items()
                },
            },
            rows=rows,
            against_cpu=crossover.against_cpu(rows),
            findings=rules.findings(rows),
            warnings=self._warnings,
            conclusion=rules.conclude(rows),
        )

    def _leave_out_frameworks_without_cuda(self) -> None:
        on_gpu = [entry for entry in self._waiting() if entry.row.on_gpu]
        pythons = {entry.row.framework: self._pythons[entry.row.framework] for entry in on_gpu}
        first = min((int(entry.row.device.partition(":")[2]) for entry in on_gpu), default=0)
        obstacles = cuda_access.obstacles(self._machine["gpus"], 1, pythons, first)
        for entry in on_gpu:
            if cause := obstacles.get(entry.row.framework):
                entry.row.reasons, entry.is_settled = [cause], True

    def _waiting(self) -> list[_Entry]:
        return [entry for entry in self._entries if not entry.is_settled]

    def _seconds_left(self) -> float:
        return max(0, self.began + self._budget_s - monotonic())

    def _share_s(self) -> float:
        """With no budget given, every row is kept, however long the earlier ones took."""
        return self._seconds_left() / len(self._waiting()) if self._is_strict else self._budget_s

    def _measure(self, entries: list[_Entry], stored: Path, launcher: Launcher) -> None:
        """Of one workload."""
        on_cpu = [entry.row for entry in entries if not entry.row.on_gpu]
        sizer = Sizer(on_cpu, stored, launcher, min(self._share_s(), _ROW_S))
        for entry in entries:
            entry.row, entry.is_settled = self._outcome(entry.row, stored, launcher, sizer), True
            run_files.keep(self.result, self.saved)

    def _outcome(self, row: CeilingRow, file: Path, launcher: Launcher, sizer: Sizer) -> CeilingRow:
        row = replace(row, reasons=[])
        try:
            if not row.on_gpu:
                row = sizer.shrunk(row) if self._may_shrink else row
                sizer.require_room(row, self._seconds_left() if self._is_strict else self._budget_s)
            row = launcher.run(row.label, row, RowJob(row, file, self._share_s()))
        except Unsupported as cause:
            return replace(row, reasons=[str(cause)])
        except JobFailed as failure:
            return replace(row, status="failed", reasons=[str(failure)])
        cores = plural(self._machine["usable_cores"], "core")
        return replace(row, device_name=row.device_name or f"{self._machine['cpu']}, {cores}")
