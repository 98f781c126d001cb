"""The folder that a run's processes leave their records in, and the variables that name it."""

import os
import shutil
import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING

from feedbench.capture import probe
from feedbench.errors import FeedbenchError

if TYPE_CHECKING:
    from feedbench.report.profile.result import ProfileResult
    from feedbench.runner.profile.memory_watch import MemoryWatch


class Folder:
    def __init__(self, max_seconds: float | None, max_steps: int | None) -> None:
        try:
            self.path = Path(tempfile.mkdtemp(prefix="feedbench-profile-")).absolute()
        except OSError as error:
            message = f"Cannot make a temporary folder: {error}. Set TMPDIR to a writable one."
            raise FeedbenchError(message) from error
        self.began = time.monotonic()
        self.deadline = None if max_seconds is None else self.began + max_seconds
        self.variables = {
            "PYTHONPATH": os.pathsep.join(filter(None, [probe.BOOT, os.getenv("PYTHONPATH")])),
            probe.FOLDER: str(self.path),
            probe.MAX_STEPS: "" if max_steps is None else str(int(max_steps)),
            probe.DEADLINE: "" if self.deadline is None else repr(float(self.deadline)),
        }

    def stopped_by(self) -> str | None:
        """The limit at which some process has raised Stop."""
        try:
            return str((self.path / probe.STOPPED).readlink())
        except OSError:
            return None

    def result(
        self,
        ended: float,
        watch: "MemoryWatch",
        script: list[str] | None = None,
        exit_status: int | None = None,
        stopped_by: str | None = None,
    ) -> "ProfileResult":
        # Imported late, so that the script neither waits for them nor shares its cores with them.
        from feedbench.analysis.script.records import Run
        from feedbench.capture import probe_records
        from feedbench.report.profile import figures

        processes, problems = probe_records.read(self.path)
        attached = bool(processes) or (self.path / probe.ATTACHED).exists()
        run = Run(self.began, ended, attached, processes, memory=watch.memory(), problems=problems)
        return figures.result(run, script, exit_status, self.stopped_by() or stopped_by)

    def remove(self) -> None:
        for _ in range(3):  # a process that lives on may save into it meanwhile
            shutil.rmtree(self.path, ignore_errors=True)
