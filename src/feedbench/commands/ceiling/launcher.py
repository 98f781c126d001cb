"""Starts the jobs of `ceiling`, and ends one that outruns the budget or the machine's memory."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from time import monotonic

from feedbench.commands.ceiling.model_step import Unsupported
from feedbench.commands.ceiling.result import CeilingRow
from feedbench.jobs import job
from feedbench.jobs.pythons import Python
from feedbench.jobs.run_directory import Workplace
from feedbench.jobs.runner import JobFailed, Outcome
from feedbench.jobs.server_handle import Imports
from feedbench.machine import memory
from feedbench.units import size_text

_KEPT_FREE = 0.1  # of what was free when the job began
_OUT_OF_MEMORY = re.compile("OutOfMemory|ResourceExhausted|MemoryError|can't allocate memory")


class Launcher:
    def __init__(
        self,
        place: Workplace,
        log: Path,
        pythons: Mapping[str | None, Python],
        timeout_s: float,
        deadline: float | None,
        progress: Callable[[str], None],
    ) -> None:
        self._pythons, self._deadline, self._progress = pythons, deadline, progress
        # A CPU's row sees no GPU, so it cannot be using one.
        self._children = {
            on_gpu: place.children(log, timeout_s, hide_gpus=not on_gpu) for on_gpu in (False, True)
        }

    def prepare(self, rows: Sequence[CeilingRow]) -> None:
        """Now, since an import would disturb a timed step."""
        if rows:
            self._progress("Importing the frameworks")
        for on_gpu, children in self._children.items():
            children.prepare([self._imports(row) for row in rows if row.on_gpu == on_gpu])

    def run(self, title: str, row: CeilingRow, work: job.Job[Outcome | Unsupported]) -> Outcome:
        floor = _KEPT_FREE * memory.room().free

        def stop_if_due() -> None:
            if self._deadline and monotonic() > self._deadline:
                raise Unsupported("the time budget ran out first. Raise --budget")
            if (free := memory.room().free) < floor:
                raise JobFailed(
                    f"it was stopped with only {size_text(free)} of memory left. Use a smaller "
                    "--batch-size"
                )

        stop_if_due()
        self._progress(title)
        try:
            ran = self._children[row.on_gpu].run(title, work, self._imports(row), 1, stop_if_due)
        except JobFailed as failure:
            if _OUT_OF_MEMORY.search(str(failure)):
                raise JobFailed(f"memory ran out. Use a smaller --batch-size. {failure}") from None
            raise
        if isinstance(outcome := ran.outcomes[0], Unsupported):
            raise outcome
        return outcome

    def _imports(self, row: CeilingRow) -> Imports:
        # PyTorch's compiler may ask CUDA about its devices on import, which a fork cannot follow.
        subject = (
            [] if row.on_gpu else [f"feedbench.commands.ceiling.model_step.in_{row.framework}"]
        )
        modules = (row.framework, "feedbench.commands.ceiling.jobs.row", *subject)
        return Imports(self._pythons[row.framework].executable, modules)
