"""The Page of a `trace` run."""

from collections.abc import Iterator

from feedbench.commands.trace import tables, text
from feedbench.commands.trace.result import Figures, TraceResult, label, share
from feedbench.report import about, charts
from feedbench.report import page as document
from feedbench.report.page import Bullets, Chart, Page, Paragraph, Section, Table
from feedbench.units import sentence

_ROOM = 200  # in letters: what a kernel's name is cut to fit
_MOST_DRAWN, _MOST_LINES = 32, 8
_NOT_COMPUTING = {
    "idle, in the loader": (charts.RED, ("loader_us",)),
    "other idle": (charts.GREY, ("launch_us", "sync_us", "other_us")),
    "communication": (charts.PINK, ("communication_us",)),
    "copies, decoding": (charts.ORANGE, ("copy_us", "decoding_us")),
}
_COLOURS = {name: colour for name, (colour, _) in _NOT_COMPUTING.items()}


def page(result: TraceResult) -> Page:
    times = map(Table.of, tables.times(result, _ROOM, every_step=False))
    legend = Paragraph(text.LEGEND + text.steps_left_out(result))
    findings = [
        document.Finding(each["code"], sentence(each["evidence"]), each["fix"])
        for each in result.findings
    ]
    return Page(
        "feedbench trace",
        [result.conclusion],
        [
            Section("Busy and idle", [*_timeline(result), _shares(result), *_steps(result)]),
            Section("Where the time went", [*times, legend], is_key=True),
            Section("Findings", findings or [Paragraph("None.")], is_key=True),
            Section("Notes", [Bullets([*text.remarks(result), *result.warnings])], True),
            Section("Longest gaps", [Table.of(tables.gaps(result, _ROOM))]),
            Section("Costliest kernels", [Table.of(tables.kernels(result, _ROOM))]),
            about.section(None, result.command_line, ["trace", result.path]),
        ],
        setting=text.heading(result),
        records=[document.plain_keys(gpu) for gpu in result.gpus],
    )


def _drawn(result: TraceResult, most: int) -> list[Figures]:
    return charts.worst(result.gpus, most, lambda gpu: (gpu["loader_us"], gpu["idle_us"]))


def _left_out(result: TraceResult, most: int) -> str:
    return f" These are the {most} GPUs that wait most." if len(result.gpus) > most else ""


def _shares(result: TraceResult) -> Chart:
    def percent(gpu: Figures) -> list[float]:
        parts = (sum(gpu[key] for key in keys) for _, keys in _NOT_COMPUTING.values())
        return [100 * share(part, gpu["span_us"]) for part in parts]

    rows = [(label(gpu, result.gpus), percent(gpu)) for gpu in _drawn(result, _MOST_DRAWN)]
    caption = _left_out(result, _MOST_DRAWN)
    return charts.stacked_bars("Time with no compute", rows, _COLOURS, "% of the span", caption)


def _timeline(result: TraceResult) -> Iterator[Chart]:
    def strip(slices: Figures) -> charts.Strip:
        def total_ms(*keys: str) -> list[float]:
            return [sum(each) / 1000 for each in zip(*map(slices.__getitem__, keys), strict=True)]

        parts = {name: total_ms(*keys) for name, (_, keys) in _NOT_COMPUTING.items()}
        return charts.Strip(total_ms("span_us"), parts)

    if gpus := [gpu for gpu in _drawn(result, _MOST_DRAWN) if gpu.get("timeline")]:
        yield charts.timelines(
            "Each GPU over the trace",
            [(label(gpu, result.gpus), [strip(gpu["timeline"])]) for gpu in gpus],
            _COLOURS,
            "ms from the GPU's first work",
            "Within each hundredth of the span, like time is drawn together."
            + _left_out(result, _MOST_DRAWN),
            busy="compute",
        )


def _steps(result: TraceResult) -> Iterator[Chart]:
    lines = []
    for place, gpu in enumerate(_drawn(result, _MOST_LINES)):
        if len(spans := [step["span_us"] / 1000 for step in gpu["steps"]]) > 1:
            course = {"steps": [1] * len(spans), "ms": spans}
            lines.append((label(gpu, result.gpus), course, charts.line_style(place)))
    if lines:
        caption = f"Counted from the trace's first step.{_left_out(result, _MOST_LINES)}"
        yield charts.step_times("Step times", lines, caption)
