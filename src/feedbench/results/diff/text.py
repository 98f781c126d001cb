"""A Diff for the terminal, or for a pull request."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from feedbench.report import markdown, page
from feedbench.report.terminal import print_table, print_wrapped
from feedbench.results.diff.subjects import Subject
from feedbench.results.diff.verdict import Diff
from feedbench.units import number

_STYLES = {"slower": "bold red", "unclear": "yellow", "faster": "green"}


def show(diff: Diff, console: Console) -> None:
    if diff.caution:
        print_wrapped(console, diff.caution, "bold")
        console.print()
    print_table(console, _table(diff))
    console.print()
    for note in diff.notes:
        print_wrapped(console, f"- {note}", indent="  ")
    for warning in diff.warnings:
        print_wrapped(console, f"- Warning: {warning}", "yellow", indent="  ")
    if diff.notes or diff.warnings:
        console.print()
    for line in diff.conclusion:
        print_wrapped(console, line, "bold")


def as_markdown(diff: Diff) -> str:
    remarks = page.Bullets([*(f"Warning: {each}" for each in diff.warnings), *diff.notes])
    section = page.Section("Changes", [page.Table.of(_table(diff)), remarks], is_key=True)
    return markdown.whole(page.Page("feedbench diff", diff.conclusion, [section], diff.caution))


def _table(diff: Diff) -> Table:
    table = Table(box=box.HORIZONTALS, show_edge=False, padding=(0, 0, 0, 1), pad_edge=False)
    table.add_column("")
    for heading in (f"old\n{diff.unit}", f"new\n{diff.unit}", "change", "noise", "verdict"):
        table.add_column(heading, justify="right")
    for change in diff.changes:
        table.add_row(
            Text(change.subject.name),
            _rate(change.old),
            _rate(change.new),
            "-" if change.speed is None else f"{change.speed:+z.1%}",
            "-" if change.noise is None else f"±{change.noise:.1%}",
            Text(change.verdict, _STYLES.get("slower" if change.is_broken else change.verdict, "")),
            style="dim" if change.subject.is_ceiling else None,
        )
    return table


def _rate(subject: Subject | None) -> str:
    rate = subject.rate.value if subject and subject.rate else None
    return number(rate, 1, 0 if rate is None or rate >= 100 else 2)
