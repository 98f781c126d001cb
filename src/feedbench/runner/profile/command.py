"""Runs a command under the probe."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

from feedbench.analysis.script.records import Run
from feedbench.capture import probe, probe_records
from feedbench.report.profile import figures
from feedbench.report.profile.result import ProfileResult


def profile_command(command: list[str]) -> ProfileResult:
    with tempfile.TemporaryDirectory() as folder:
        path = os.pathsep.join(filter(None, [probe.BOOT, os.environ.get("PYTHONPATH")]))
        began = time.monotonic()
        status = subprocess.call(
            command, env={**os.environ, "PYTHONPATH": path, probe.FOLDER: folder}
        )
        attached = Path(folder, probe.ATTACHED).exists()
        run = Run(began, time.monotonic(), attached, probe_records.read(Path(folder)))
    return figures.result(run, command, status)
