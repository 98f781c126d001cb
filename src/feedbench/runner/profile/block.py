"""Runs a block of code under the probe."""

import os
import tempfile
import time
from pathlib import Path

from feedbench.analysis.script.records import Run
from feedbench.capture import probe, probe_records
from feedbench.report.profile import figures
from feedbench.report.profile.result import ProfileResult


class profile:
    result: ProfileResult

    def __enter__(self) -> "profile":
        self._folder = tempfile.TemporaryDirectory()
        os.environ[probe.FOLDER] = self._folder.name
        self._began = time.monotonic()
        self._attachment = probe.attach()
        return self

    def __exit__(self, *_: object) -> None:
        self._attachment.detach()
        del os.environ[probe.FOLDER]
        with self._folder as folder:
            run = Run(self._began, time.monotonic(), True, probe_records.read(Path(folder)))
        self.result = figures.result(run, None, None)
