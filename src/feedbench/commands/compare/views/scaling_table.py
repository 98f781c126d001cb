"""The table of what more GPUs gained, and where the rest went."""

from collections.abc import Iterator

from rich.table import Table

from feedbench.commands.compare.result import Result, Row
from feedbench.commands.compare.views import row_table
from feedbench.commands.compare.views.row_table import Column
from feedbench.report.terminal import WIDTH
from feedbench.units import number


def heading(result: Result) -> str:
    kind = f"{result.run.get('scaling', 'weak')} scaling".capitalize()
    if result.device["kind"] == "emulated":
        kind = f"{kind} of input"
    text = f"{kind}, against one replica. Efficiency and the losses add up to 100% of wall time."
    if any(None in row.scaling_loss.values() for row in result.rows if row.scaling_loss):
        text += " A dash was not measured."
    if any(row.most_gpus_fed for row in result.rows):
        text += (
            " GPUs fed is for one host: what an input-bound row's rate is enough for, and for the "
            "others what their loaders could deliver flat out."
        )
    return text


def tables(result: Result, width: int) -> Iterator[Table]:
    if not (rows := [row for row in result.rows if row.scaling_loss]):
        return
    gains: list[Column] = [
        ("speed-\nup", lambda row: number(row.speedup, 1, 2, "x")),
        ("efficiency\n%", lambda row: number(row.scaling_efficiency, 100, 0)),
    ]
    losses = [_loss(name) for name in ("input", "straggler", "exchange", "other")]
    if any(row.most_gpus_fed for row in rows):
        losses.append(("GPUs fed,\nat most", lambda row: number(row.most_gpus_fed, 1, 1)))
    for part in [gains + losses] if width >= WIDTH else [gains, losses]:
        yield row_table.of_rows(result, rows, part)


def _loss(name: str) -> Column:
    def cell(row: Row) -> str:
        return number((row.scaling_loss or {})[name], 100, 0)

    return f"lost to\n{name}", cell
