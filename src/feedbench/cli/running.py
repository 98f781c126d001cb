"""Reads the workload, shows the progress and prints the report, for each command that measures."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic

from rich.console import Console
from rich.live import Live
from rich.text import Text

from feedbench.cli.common import say
from feedbench.data.found import Hints
from feedbench.errors import FeedbenchError, RankLost
from feedbench.jobs.run import CommandRun, ResultT, RunStopped
from feedbench.report import masking, terminal
from feedbench.report.printable import plain
from feedbench.workloads import catalog
from feedbench.workloads.workload import Workload

_MOST_SCREENED_AT_ONCE = 20_000  # of more, a run decodes only the samples that it uses


def read_workload(
    name: str | None,
    without_data: str,
    data: str | None,
    batch_size: int | None,
    sequence_length: int | None,
    hints: Hints,
    skip_bad: bool,
) -> Workload:
    """Returns the workload that a command's flags name. `without_data` is its default name."""
    name = name or (without_data if data is None else None)
    work = catalog.unscreened(name, data, batch_size, sequence_length, hints, skip_bad=skip_bad)
    return catalog.screened(work) if len(work) <= _MOST_SCREENED_AT_ONCE else work


def reported(
    run: CommandRun[ResultT],
    json: Path | None,
    plot: Path | None = None,
    verbose: bool = False,
) -> ResultT:
    """Starts a run, and shows and saves its result, even if it is cut short by an error."""
    for notice in run.notices:
        say(notice)
    cut_short: BaseException | None = None
    try:
        with _shown_progress(run.began, run.heading) as progress:
            run.run(progress)
    except (KeyboardInterrupt, RankLost, RunStopped) as cause:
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
