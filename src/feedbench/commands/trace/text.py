"""A TraceResult as text: what was read, the tables, the findings and the conclusion."""

from collections.abc import Iterator
from functools import partial

from rich.console import Console

from feedbench.commands.trace import tables
from feedbench.commands.trace.result import TraceResult
from feedbench.report.terminal import print_table, print_wrapped
from feedbench.units import plural, time_text

LEGEND = (
    "Shares of the span. Copies and comm. count only where compute does not hide them. Idle is "
    "nothing at all running; loader, launch, sync and other split it by what the host was doing."
)


def show(result: TraceResult, console: Console, *, every_step: bool = False) -> None:
    paragraph = partial(print_wrapped, console)
    paragraph(heading(result), "bold")
    for table in tables.times(result, console.width, every_step):
        console.print()
        print_table(console, table, keys=2)
    console.print()
    paragraph(LEGEND + ("" if every_step else steps_left_out(result)), "dim")
    for title, table in (
        ("Longest gaps", tables.gaps(result, console.width)),
        ("Costliest kernels, of all kernel time", tables.kernels(result, console.width)),
    ):
        if table.row_count:
            console.print()
            paragraph(title, "bold")
            print_table(console, table, keys=None)
    console.print()
    if notes := [*remarks(result), *_findings(result), *result.warnings]:
        for note in notes:
            paragraph(f"- {note}", indent="  ")
        console.print()
    paragraph(result.conclusion, "bold")


def heading(result: TraceResult) -> str:
    names = ", ".join(dict.fromkeys(gpu["name"] for gpu in result.gpus if gpu["name"]))
    parts = [plural(len(result.gpus), "GPU") + (f" ({names})" if names else "")]
    ranks = {gpu["rank"] for gpu in result.gpus}
    if result.world_size and result.world_size > len(ranks):
        which = f"rank {min(ranks)}" if len(ranks) == 1 else plural(len(ranks), "rank")
        parts.append(f"{which} of {result.world_size:,}")
    return f"{result.path}: {', '.join(parts)}."


def steps_left_out(result: TraceResult) -> str:
    marked = [len(gpu["steps"]) for gpu in result.gpus if gpu["steps"][0]["step"] is not None]
    if marked and len(result.gpus) > tables.GPUS_WITH_STEPS:
        return " --every-step shows the steps."
    if (most := max(marked, default=0)) > tables.STEPS_SHOWN:
        shown = tables.STEPS_SHOWN
        return f" These are the {shown} idlest of {most:,} steps; --every-step shows all."
    return ""


def remarks(result: TraceResult) -> Iterator[str]:
    if result.convolutions:
        each = (
            f"{one['algorithm']} {time_text(one['total_us'] / 1e6)} ({one['share']:.1%})"
            for one in result.convolutions
        )
        yield f"Convolutions: {', '.join(each)}."
    if len(result.gpus) > 1 and not result.straggler:
        yield f"Straggler: none among these, as {result.no_straggler_because}."


def _findings(result: TraceResult) -> Iterator[str]:
    for code in dict.fromkeys(finding["code"] for finding in result.findings):
        first, *rest = (finding for finding in result.findings if finding["code"] == code)
        more = f"; this is also found on {plural(len(rest), 'more GPU')}" if rest else ""
        yield f"{code}: {first['evidence']}{more}. {first['fix']}"
