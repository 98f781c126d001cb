"""Shows the progress and prints the report, for each command that measures."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic

from rich.console import Console
from rich.live import Live
from rich.text import Text

from feedbench.cli.common import say
from feedbench.errors import FeedbenchError, RankLost
from feedbench.jobs.run import CommandRun, ResultT, RunStopped
from feedbench.report import masking, terminal
from feedbench.report.printable import plain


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
