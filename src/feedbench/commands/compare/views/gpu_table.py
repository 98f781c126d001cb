"""What the GPUs did in a cuda run, with each quantity under its own name."""

import statistics
from collections.abc import Iterator

from rich.table import Table

from feedbench.commands.compare.result import Result, Row
from feedbench.commands.compare.views import row_table
from feedbench.commands.compare.views.row_table import Column
from feedbench.report.terminal import WIDTH
from feedbench.units import number, plural


def heading(result: Result) -> str:
    return (
        "On the GPUs. Times are for a step of the profiled window. 'stamps' is idle time by CUDA "
        "events or host stamps, which count a whole step as busy."
    )


def tables(result: Result, width: int) -> Iterator[Table]:
    if not (rows := [row for row in result.rows if row.kernels or row.nvml]):
        return
    window = [
        _of_kernels("compute\nms", "compute_ms"),
        _of_kernels("copies\nms", "copy_ms"),
        _of_kernels("decode\nms", "decoding_ms"),
        _of_kernels("comm.\nms", "communication_ms"),
        _of_kernels("nothing\nms", "idle_ms"),
    ]
    beside: list[Column] = [
        ("stamps\nidle %", lambda row: number(_stamped_idle(row), 100, 1)),
        ("NVML\nutil. %", lambda row: number(_mean(row, "utilisation"), 100, 0)),
        ("SM\nMHz", lambda row: number(_mean(row, "sm_clock_mhz"), 1, 0)),
    ]
    for part in [window + beside] if width >= WIDTH else [window, beside]:
        yield row_table.of_rows(result, rows, part)


def notes(row: Row) -> Iterator[str]:
    if row.nvml and not row.kernels:
        yield f"its idle time is by {row.idle_method}, so it is lower than kernels would show"
    for rank, gpu in enumerate(row.nvml):
        if gpu["throttled_by"]:
            yield f"GPU {rank} was throttled by {', '.join(gpu['throttled_by'])}"
        if others := gpu["other_processes"]:
            yield f"GPU {rank} also ran {plural(others, 'other program')}, which slows its steps"


def _of_kernels(heading: str, key: str) -> Column:
    return heading, lambda row: number(row.kernels[key] if row.kernels else None, 1, 2)


def _stamped_idle(row: Row) -> float | None:
    return row.kernels["stamped_idle_fraction"] if row.kernels else row.idle_fraction


def _mean(row: Row, key: str) -> float | None:
    values = [gpu[key] for gpu in row.nvml if gpu[key] is not None]
    return statistics.fmean(values) if values else None
