"""The table that `compare` prints by default: a line for each pipeline, the fastest first."""

from collections.abc import Sequence
from functools import partial

from rich.table import Table
from rich.text import Text

from feedbench.commands.compare import standing
from feedbench.commands.compare.result import SYNTHETIC, Result, Row
from feedbench.commands.compare.views import row_table
from feedbench.commands.compare.views.row_table import Column
from feedbench.units import number, plural

_NONE = "-"


def of_result(result: Result) -> Table:
    """Its figures are for the most GPUs that were timed, with the idle time for each count."""
    counts = sorted({row.gpus for row in result.rows if row.repeats}) or [1]
    rows = _in_order([row for row in result.rows if row.gpus == counts[-1]], result)
    unit = row_table.UNITS[result.device["kind"]]
    idle = [] if result.device["step_ms"] == 0 else [_idle(result, gpus) for gpus in counts]
    is_pair = len(counts) == 2  # with more, the idle times show the scaling, and take its room
    optional: list[Column] = [
        *idle,
        ("% of\nceiling", lambda row: number(row.ceiling_share, 100, 0)),
        ("scaling\n%", lambda row: number(row.scaling_efficiency if is_pair else None, 100, 0)),
        ("cache", lambda row: "yes" if standing.is_cached(row) else _NONE),
        ("check", row_table.verdict),
        ("verdict", lambda row: _verdict(row, result)),
    ]
    columns: list[Column] = [(f"samples/s on\n{plural(counts[-1], unit)}", row_table.rate)]
    columns += [each for each in optional if any(str(each[1](row)) != _NONE for row in rows)]
    name_of = partial(row_table.described_label, rows=result.rows)
    return row_table.drawn(rows, columns, name_of, partial(_section, result=result))


def _in_order(rows: Sequence[Row], result: Result) -> list[Row]:
    """The ceiling is on top. A row with the wrong data is below the others, however fast it was."""

    def place(row: Row) -> tuple[str, bool, bool, float]:
        speed = row.samples_per_s or 0
        return _section(row, result), row.status != "ok", row.pipeline != SYNTHETIC, -speed

    return sorted(rows, key=place)


def _section(row: Row, result: Result) -> str:
    return "" if result.device["kind"] == "emulated" else row.framework or ""


def _idle(result: Result, gpus: int) -> Column:
    there = {(row.pipeline, row.framework): row for row in result.rows if row.gpus == gpus}

    def cell(row: Row) -> str:
        found = there.get((row.pipeline, row.framework))
        return number(found.idle_fraction if found else None, 100, 1)

    return f"idle %\n{row_table.counted(gpus, result)}", cell


def _verdict(row: Row, result: Result) -> Text:
    """From the findings, which every release has stored."""
    codes = {f.code for f in result.findings if (f.pipeline, f.gpus) == (row.pipeline, row.gpus)}
    for code in ("input-bound", "straggler"):
        if code in codes:
            return Text(code, "yellow")
    is_judged = row.status == "ok" and row.pipeline != SYNTHETIC and result.device["step_ms"] != 0
    return Text("keeps up", "green") if is_judged else Text(_NONE)
