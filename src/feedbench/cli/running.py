"""Runs a measurement as a command: its progress, its report and its exit status."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from typing import Protocol, TypeVar

from rich.console import Console
from rich.live import Live
from rich.text import Text

from feedbench.cli.common import ROW_FAILED, say
from feedbench.commands.compare.cautions import notices
from feedbench.commands.compare.run import Comparison
from feedbench.commands.compare.views.setting import banner
from feedbench.errors import FeedbenchError, RankLost
from feedbench.jobs.run_files import Stopped
from feedbench.report import masking, terminal
from feedbench.report.printable import plain
from feedbench.report.result import BaseResult
from feedbench.results import gates

_Result = TypeVar("_Result", bound=BaseResult, covariant=True)


class _Run(Protocol[_Result]):
    began: float
    saved: Path
    log: Path

    def run(self, progress: Callable[[str], None], /) -> object: ...

    def result(self) -> _Result: ...


def run_and_report(
    comparison: Comparison,
    json: Path | None,
    plot: Path | None = None,
    max_idle: float | None = None,
    verbose: bool = False,
) -> int:
    """Runs and reports a comparison, and returns the exit status that its rows call for."""
    request = comparison.request
    for notice in notices(request):
        say(notice)
    heading = banner(vars(request.device), request.machine)
    result = reported(comparison, heading, json, plot, verbose)
    if max_idle is not None:
        say((gate := gates.of_rows(result, max_idle)).text)
        if gate.has_tripped:
            return ROW_FAILED
    statuses = {row.status for row in result.rows}
    return ROW_FAILED if statuses & {"failed", "different"} or "ok" not in statuses else 0


def reported(
    run: _Run[_Result],
    heading: str,
    json: Path | None,
    plot: Path | None = None,
    verbose: bool = False,
) -> _Result:
    """Runs it, and shows and saves its result, even if it is cut short by an error."""
    cut_short: BaseException | None = None
    try:
        with _shown_progress(run.began, heading) as progress:
            run.run(progress)
    except (KeyboardInterrupt, RankLost, Stopped) as cause:
        cut_short = cause
        if isinstance(cause, KeyboardInterrupt):
            say("Interrupted.")
    result = masking.of_result(run.result())
    try:
        if json:
            result.save(json)
        if plot:
            result.plot(plot)
    except FeedbenchError as unwritten:
        if not cut_short:
            raise
        say(f"Error: {unwritten}")
    finally:
        terminal.show(result.page(brief=not verbose))
        kept = f"Result: {run.saved}\n" if run.saved.exists() else ""
        say(f"\n{kept}Framework output: {run.log}")
    if cut_short:
        raise cut_short
    return result


@contextmanager
def _shown_progress(began: float, heading: str) -> Iterator[Callable[[str], None]]:
    """Gives a function that shows a job's title. A spinner would take CPU from what is timed."""
    console = Console(stderr=True)

    def line(title: str) -> str:
        return f"[{monotonic() - began:3.0f} s] {plain(masking.of_text(title))}"

    if not console.is_terminal:
        yield lambda title: say(line(title))
        return
    with Live(console=console, auto_refresh=False, transient=True) as live:
        yield lambda title: live.update(Text(f"{plain(heading)}\n{line(title)}"), refresh=True)
