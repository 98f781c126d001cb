"""Makes the tables of a TraceResult: its times, its longest gaps and its costliest kernels."""

import re
from collections.abc import Iterator

from feedbench.commands.trace.result import Figures, TraceResult, label, share, working
from feedbench.commands.trace.rules import HOST_STATES
from feedbench.report.table import Column, Line, Table
from feedbench.units import number, time_text

STEPS_SHOWN, GPUS_WITH_STEPS, _GAPS_SHOWN, _KERNELS_SHOWN = 8, 4, 5, 8
_ON_THE_GPU = {"compute_us": "compute", "copy_us": "copies", "communication_us": "comm."}
_ON_THE_HOST = {key: key.removesuffix("_us") for key in HOST_STATES}
_NOISE_IN_NAMES = re.compile(r"^void |at::native::|\(anonymous namespace\)::|<unnamed>::")
_LONGEST_NAME = 160  # those of kernels run to thousands of characters
_Span = tuple[Figures, Figures]  # a GPU, and one of its steps or the GPU again for all of them


def times(result: TraceResult, every_step: bool) -> Table:
    def percent(heading: str, key: str) -> Column[_Span]:
        def cell(span: _Span) -> str:
            gpu, step = span
            is_unknown = key == "loader_us" and gpu["input_wait_fraction"] is None
            return number(None if is_unknown else share(step[key], step["span_us"]), 100, 1)

        return f"{heading}\n%", cell

    def is_whole(span: _Span) -> bool:
        return span[0] is span[1]

    def name(gpu: Figures) -> str:
        return label(gpu, result.gpus) + ("" if gpu["kernels"] else " *")

    decodes = any(gpu["decoding_us"] for gpu in result.gpus)
    work = _ON_THE_GPU | ({"decoding_us": "decode"} if decodes else {})
    figures: list[Column[_Span]] = [
        ("step", lambda span: "all" if is_whole(span) else str(span[1]["step"])),
        ("span\nms", lambda span: number(span[1]["span_us"], 1e-3, 2)),
        *(percent(heading, key) for key, heading in work.items()),
        ("idle\n%", lambda span: number(span[1]["idle_fraction"], 100, 2)),
        ("no\ncompute %", lambda span: number(span[1]["compute_idle_fraction"], 100, 2)),
        *(percent(heading, key) for key, heading in _ON_THE_HOST.items()),
    ]
    return Table.of(
        [(gpu, step) for gpu in result.gpus for step in _steps(gpu, result, every_step)],
        [("", lambda span: name(span[0]) if is_whole(span) else "")],
        figures,
        keys=2,
        gap=2,
        tone=lambda span: "major" if is_whole(span) else "",
    )


def _steps(gpu: Figures, result: TraceResult, every_step: bool) -> Iterator[Figures]:
    yield gpu
    steps = [step for step in gpu["steps"] if step["step"] is not None]
    if every_step:
        yield from steps
    elif len(result.gpus) <= GPUS_WITH_STEPS:
        idlest = sorted(range(len(steps)), key=lambda place: -steps[place]["idle_us"])
        yield from (steps[place] for place in sorted(idlest[:STEPS_SHOWN]))


def gaps(result: TraceResult) -> Table:
    found = [(gpu, gap) for gpu in working(result.gpus) for gap in gpu["gaps"]]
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
    return _ending_in_names(["gap", "where", "host", "next on the GPU"], rows, 1)


def kernels(result: TraceResult) -> Table:
    rows = [
        [
            time_text(kernel["total_us"] / 1e6),
            number(kernel["share"], 100, 1),
            f"{kernel['calls']:,}",
            kernel["algorithm"] or kernel["kind"],
            kernel["name"],
        ]
        for kernel in result.kernels[:_KERNELS_SHOWN]
    ]
    return _ending_in_names(["time", "%", "calls", "kind", "kernel"], rows, 3)


def _ending_in_names(headings: list[str], rows: list[list[str]], figures: int) -> Table:
    """Returns a table that starts with so many figures, and ends with kernels' names."""
    lines = []
    for *cells, name in rows:
        name = _NOISE_IN_NAMES.sub("", name)
        lines.append(Line.of([*cells, name[:_LONGEST_NAME] + "…" * (len(name) > _LONGEST_NAME)]))
    are_figures = [place < figures for place in range(len(headings))]
    return Table(headings, are_figures, lines, keys=len(headings), gap=2, cuts_last=True)
