"""The table of a cache run: a line for each epoch of each row."""

from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from feedbench.commands.compare.result import Result, Row
from feedbench.commands.compare.views import row_table
from feedbench.units import number

_HEADINGS = (
    "epoch",
    "cache\nMB",
    "growth\nMB",
    "written\nMB",
    "memory\nMB",
    "source\nread MB",
    "time\ns",
)


def by_epoch(result: Result) -> Table:
    emulated, flat_out = result.device["kind"] == "emulated", result.device["step_ms"] == 0
    drawn = Table(box=box.HORIZONTALS, show_edge=False, padding=0)
    drawn.add_column("pipeline", overflow="fold")
    for heading in (*_HEADINGS, "emul.\nidle %" if emulated else "idle\n%", "check"):
        drawn.add_column(heading, justify="right", no_wrap=True)
    for row in result.rows:
        name = row_table.label_with_count(row, result.rows)
        lines = [_cells(row, n, epoch, flat_out) for n, epoch in enumerate(row.by_epoch, start=1)]
        first, *rest = lines or [["-"] * (len(_HEADINGS) + 1)]
        drawn.add_row(Text(name), *first, row_table.verdict(row))
        for line in rest:
            drawn.add_row("", *line)
        drawn.add_section()
    return drawn


def _cells(row: Row, place: int, epoch: dict[str, Any], flat_out: bool) -> list[str]:
    decimals = 2 if max(row.cache_bytes_by_epoch) < 1e8 else 0
    return [
        str(place),
        number(epoch["cache_bytes"] if row.cache else None, 1e-6, decimals),
        _signed(epoch["cache_growth_bytes"] / 1e6, decimals) if row.cache else "-",
        number(epoch["written_bytes"] if row.cache else None, 1e-6, decimals),
        number(epoch["memory_bytes"], 1e-6, 0),
        number(epoch["source_bytes_read"], 1e-6, 1),
        number(epoch["seconds"], 1, 2),
        number(None if flat_out else epoch["idle_fraction"], 100, 1),
    ]


def _signed(value: float, decimals: int) -> str:
    return f"{value:+,.{decimals}f}" if round(value, decimals) else "0"
