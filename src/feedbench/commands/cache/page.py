"""Makes the Page of a cache run: that of a comparison, led by what each cache did in each epoch."""

from collections.abc import Iterator
from dataclasses import replace

from feedbench.commands.cache import bands, conclusion
from feedbench.commands.compare import labels
from feedbench.commands.compare import page as comparison
from feedbench.commands.compare.result import Result, Row
from feedbench.commands.compare.views import notes, tables
from feedbench.report.page import Page, Paragraph, Section
from feedbench.report.table import Line, Table
from feedbench.units import number


def page(result: Result, brief: bool) -> Page:
    whole = comparison.page(result, brief=False)
    drawn = [bands.of_rows(result)] if result.rows else []
    predicted = Paragraph(conclusion.prediction(result.prediction) if result.prediction else "")
    growth = Section("Cache growth", [*drawn, _by_epoch(result), predicted], is_key=True)
    if brief:
        return replace(whole, sections=[growth], findings=notes.findings(result, brief=True))
    others = [replace(each, is_key=False) for each in whole.sections if each.title != growth.title]
    return replace(whole, sections=[growth, *others], pictured=drawn)


def _by_epoch(result: Result) -> Table:
    """Returns a table with a line for each epoch of each row."""
    idle = "emul.\nidle %" if result.device["kind"] == "emulated" else "idle\n%"
    figures = ["epoch", "cache\nMB", "growth\nMB", "written\nMB", "memory\nMB"]
    figures += ["source\nread MB", "time\ns", idle]
    lines = []
    for place, row in enumerate(result.rows):
        first, *rest = [*_epochs(row, result)] or [["-"] * len(figures)]
        name = labels.label_with_count(row, result.rows)
        lines.append(Line.of([name, *first, tables.check(row)], group=place))
        lines += [Line.of(["", *cells, ""], group=place) for cells in rest]
    are_figures = [False] + [True] * (len(figures) + 1)
    return Table(["pipeline", *figures, "check"], are_figures, lines, keys=2)


def _epochs(row: Row, result: Result) -> Iterator[list[str]]:
    decimals = 2 if max(row.cache_bytes_by_epoch, default=0) < 1e8 else 0
    for place, epoch in enumerate(row.by_epoch, start=1):
        yield [
            str(place),
            number(epoch["cache_bytes"] if row.cache else None, 1e-6, decimals),
            _signed(epoch["cache_growth_bytes"] / 1e6, decimals) if row.cache else "-",
            number(epoch["written_bytes"] if row.cache else None, 1e-6, decimals),
            number(epoch["memory_bytes"], 1e-6, 0),
            number(epoch["source_bytes_read"], 1e-6, 1),
            number(epoch["seconds"], 1, 2),
            number(None if result.device["step_ms"] == 0 else epoch["idle_fraction"], 100, 1),
        ]


def _signed(value: float, decimals: int) -> str:
    return f"{value:+,.{decimals}f}" if round(value, decimals) else "0"
