"""The folder that a run's processes leave their records in, and the variables that name it."""

import os
import shutil
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from feedbench import home, probe

if TYPE_CHECKING:
    from feedbench.commands.profile.launch.memory_watch import MemoryWatch
    from feedbench.commands.profile.result import ProfileResult

_RECORD_BYTES = 1 << 16


class Folder:
    def __init__(self, max_seconds: float | None, max_steps: int | None) -> None:
        self.path = home.new_temporary("feedbench-profile-")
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
        from feedbench.commands.profile import summary
        from feedbench.commands.profile.records import load
        from feedbench.commands.profile.records.records import Run

        processes, problems = load.read(self.path)
        with suppress(OSError):
            if shutil.disk_usage(self.path).free < _RECORD_BYTES:
                problems.append(
                    f"what the script could not record, since {self.path.parent} is full. Free "
                    "some space, or set TMPDIR"
                )
        attached = bool(processes) or (self.path / probe.ATTACHED).exists()
        run = Run(self.began, ended, attached, processes, memory=watch.memory(), problems=problems)
        return summary.result(run, script, exit_status, self.stopped_by() or stopped_by)
