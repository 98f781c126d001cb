"""Runs a comparison as a command: its progress, its report and its exit status."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic

from rich.console import Console
from rich.live import Live
from rich.text import Text

from feedbench.cli.common import ROW_FAILED, say
from feedbench.errors import RankLost
from feedbench.report import gates, terminal
from feedbench.report.console import results_console
from feedbench.report.printable import plain
from feedbench.runner.cautions import notices
from feedbench.runner.comparison import Comparison


def run_and_report(
    comparison: Comparison,
    json: Path | None,
    plot: Path | None = None,
    max_idle: float | None = None,
) -> int:
    """Gives the exit status that the rows call for. A run that is cut short is reported too."""
    request, cut_short = comparison.request, None
    for notice in notices(request):
        say(notice)
    try:
        with shown_progress(
            comparison.began, terminal.banner(vars(request.device), request.machine)
        ) as on:
            result = comparison.run(on)
    except (KeyboardInterrupt, RankLost) as cause:
        result, cut_short = comparison.result(), cause
        if isinstance(cause, KeyboardInterrupt):
            say("Interrupted.")
    try:
        if json:
            result.save(json)
        if plot:
            result.plot(plot)
    finally:
        terminal.show(result, results_console())
        say(f"\nResult: {comparison.saved}\nFramework output: {comparison.log}")
    if cut_short:
        raise cut_short
    if max_idle is not None:
        say((gate := gates.of_rows(result, max_idle)).text)
        if gate.has_tripped:
            return ROW_FAILED
    statuses = {row.status for row in result.rows}
    return ROW_FAILED if statuses & {"failed", "different"} or "ok" not in statuses else 0


@contextmanager
def shown_progress(began: float, heading: str) -> Iterator[Callable[[str], None]]:
    """It redraws only between jobs: a spinner would take CPU from what is being timed."""
    console = Console(stderr=True)

    def line(title: str) -> str:
        return f"[{monotonic() - began:3.0f} s] {plain(title)}"

    if not console.is_terminal:
        yield lambda title: say(line(title))
        return
    with Live(console=console, auto_refresh=False, transient=True) as live:
        yield lambda title: live.update(Text(f"{plain(heading)}\n{line(title)}"), refresh=True)
