"""The tables of a TraceResult. Names come from the trace, so they are never read as markup."""

import re
from collections.abc import Iterator, Sequence

from rich import box
from rich.table import Table
from rich.text import Text

from feedbench.commands.trace.result import Figures, TraceResult, label, share
from feedbench.commands.trace.rules import HOST_STATES
from feedbench.report.printable import plain
from feedbench.units import number, time_text

STEPS_SHOWN, GPUS_WITH_STEPS, _GAPS_SHOWN, _KERNELS_SHOWN = 8, 4, 5, 8

_ON_THE_GPU = {"compute_us": "compute", "copy_us": "copies", "communication_us": "comm."}
_ON_THE_HOST = {
    "loader_us": "loader",
    "launch_us": "launch",
    "sync_us": "sync",
    "other_us": "other",
}
_NOISE_IN_NAMES = re.compile(r"^void |at::native::|\(anonymous namespace\)::")


def times(result: TraceResult, width: int, every_step: bool) -> list[Table]:
    """One table, or as many as it takes to keep every figure whole."""
    rows = [(gpu, step) for gpu in result.gpus for step in _steps(gpu, result, every_step)]
    names = ["" if step is not gpu else plain(label(gpu, result.gpus)) for gpu, step in rows]
    steps = ["all" if step is gpu else str(step["step"]) for gpu, step in rows]
    before_figures = min(max(map(len, names)), 12) + 2 + max(map(len, ["step", *steps]))

    def fits(columns: dict[str, list[str]]) -> bool:
        widths = [max(map(len, [*head.split("\n"), *cells])) for head, cells in columns.items()]
        return before_figures + sum(widths) + 2 * len(widths) <= width

    parts: list[dict[str, list[str]]] = [{}]
    for group in _columns(rows):
        for columns in [group] if fits(group) else [{head: group[head]} for head in group]:
            if parts[-1] and not fits(parts[-1] | columns):
                parts.append({})
            parts[-1] |= columns
    tables = []
    for part in parts:
        table = _table()
        table.add_column(overflow="fold")
        for heading in ("step", *part):
            table.add_column(heading, justify="right", no_wrap=True)
        for name, *cells in zip(names, steps, *part.values(), strict=True):
            table.add_row(Text(name), *cells, style="bold" if name else None)
        tables.append(table)
    return tables


def _steps(gpu: Figures, result: TraceResult, every_step: bool) -> Iterator[Figures]:
    yield gpu
    steps = [step for step in gpu["steps"] if step["step"] is not None]
    if every_step:
        yield from steps
    elif len(result.gpus) <= GPUS_WITH_STEPS:
        idlest = sorted(range(len(steps)), key=lambda place: -steps[place]["idle_us"])
        yield from (steps[place] for place in sorted(idlest[:STEPS_SHOWN]))


def _columns(rows: Sequence[tuple[Figures, Figures]]) -> list[dict[str, list[str]]]:
    def percent(key: str) -> list[str]:
        return [
            "-"
            if key == "loader_us" and gpu["input_wait_fraction"] is None
            else number(share(step[key], step["span_us"]), 100, 1)
            for gpu, step in rows
        ]

    decodes = any(gpu["decoding_us"] for gpu, _ in rows)
    work = _ON_THE_GPU | ({"decoding_us": "decode"} if decodes else {})
    return [
        {
            "span\nms": [number(step["span_us"], 1e-3, 2) for _, step in rows],
            **{f"{heading}\n%": percent(key) for key, heading in work.items()},
            "idle\n%": [number(step["idle_fraction"], 100, 2) for _, step in rows],
            "no\ncompute %": [number(step["compute_idle_fraction"], 100, 2) for _, step in rows],
        },
        {f"{heading}\n%": percent(key) for key, heading in _ON_THE_HOST.items()},
    ]


def gaps(result: TraceResult, width: int) -> Table:
    found = [(gpu, gap) for gpu in result.gpus for gap in gpu["gaps"]]
    found.sort(key=lambda pair: -pair[1]["duration_us"])
    rows = []
    for gpu, gap in found[:_GAPS_SHOWN]:
        most = max(HOST_STATES, key=gap.__getitem__)
        where = [label(gpu, result.gpus)] if len(result.gpus) > 1 else []
        where += [] if gap["step"] is None else [f"step {gap['step']}"]
        rows.append(
            [
                time_text(gap["duration_us"] / 1e6),
                ", ".join([*where, f"at {number(gap['at_us'], 1e-3, 1)} ms"]),
                f"{_ON_THE_HOST[most]} {share(gap[most], gap['duration_us']):.0%}",
                gap["before"],
            ]
        )
    return _ending_in_names(["gap", "where", "host", "next on the GPU"], rows, 1, width)


def kernels(result: TraceResult, width: int) -> Table:
    shown = result.kernels[:_KERNELS_SHOWN]
    rows = [
        [
            time_text(kernel["total_us"] / 1e6),
            number(kernel["share"], 100, 1),
            f"{kernel['calls']:,}",
            kernel["algorithm"] or kernel["kind"],
            kernel["name"],
        ]
        for kernel in shown
    ]
    return _ending_in_names(["time", "%", "calls", "kind", "kernel"], rows, 3, width)


def _ending_in_names(headings: list[str], rows: list[list[str]], figures: int, width: int) -> Table:
    """Kernels' names run to thousands of characters, so they get the width that is left."""
    table = _table()
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    left = width - sum(widths[:-1]) - 2 * (len(widths) - 1)
    for place, heading in enumerate(headings[:-1]):
        if place < figures:
            table.add_column(heading, justify="right", no_wrap=True)
        else:
            table.add_column(heading, overflow="fold")
    table.add_column(headings[-1], overflow="fold")
    for *cells, name in rows:
        short = Text(plain(_NOISE_IN_NAMES.sub("", name)))
        short.truncate(max(left, 16), overflow="ellipsis")
        table.add_row(*(Text(plain(cell)) for cell in cells), short)
    return table


def _table() -> Table:
    return Table(box=box.HORIZONTALS, show_edge=False, padding=(0, 0, 0, 1), pad_edge=False)
