"""Lays out a TraceResult as a Page."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from feedbench.commands.trace import tables
from feedbench.commands.trace.result import Figures, TraceResult, label, share, working
from feedbench.report import about, charts
from feedbench.report.finding import Finding
from feedbench.report.page import Chart, Findings, Page, Paragraph, Section, plain_keys
from feedbench.units import plural, time_text

_MOST_DRAWN, _MOST_LINES = 32, 8
_NOT_COMPUTING = {
    "idle, in the loader": (charts.RED, ("loader_us",)),
    "other idle": (charts.GREY, ("launch_us", "sync_us", "other_us")),
    "communication": (charts.PINK, ("communication_us",)),
    "copies, decoding": (charts.ORANGE, ("copy_us", "decoding_us")),
}
_COLOURS = {name: colour for name, (colour, _) in _NOT_COMPUTING.items()}
_LEGEND = (
    "Shares of the span. Copies and comm. count only where compute does not hide them. Idle is "
    "nothing at all running; loader, launch, sync and other split it by what the host was doing."
)


def page(result: TraceResult, brief: bool, every_step: bool = False) -> Page:
    star = "" if all(gpu["kernels"] for gpu in result.gpus) else " * marks a GPU with only copies."
    legend = Paragraph(_LEGEND + star + ("" if every_step else _steps_left_out(result)))
    findings = _first_of_each_code(result.findings) if brief else result.findings
    return Page(
        "feedbench trace",
        [result.conclusion],
        [
            Section("Busy and idle", [*_timeline(result), _shares(result), *_steps(result)]),
            Section("Where the time went", [tables.times(result, every_step), legend], is_key=True),
            Section("Longest gaps", [tables.gaps(result)], in_terminal="titled"),
            Section(
                "Costliest kernels, of all kernel time",
                [tables.kernels(result)],
                in_terminal="titled",
            ),
        ],
        setting=[_heading(result)],
        findings=Findings([("", each) for each in findings]),
        notes=[*_remarks(result), *result.warnings],
        about=about.section(None, result.command_line, ["trace", result.path]),
        records=[plain_keys(gpu) for gpu in result.gpus],
    )


def _first_of_each_code(findings: Sequence[Finding]) -> Iterable[Finding]:
    for code in dict.fromkeys(each.code for each in findings):
        first, *rest = (each for each in findings if each.code == code)
        more = f"; this is also found on {plural(len(rest), 'more GPU')}" if rest else ""
        yield replace(first, evidence=first.evidence + more)


def _heading(result: TraceResult) -> str:
    names = ", ".join(dict.fromkeys(gpu["name"] for gpu in result.gpus if gpu["name"]))
    parts = [plural(len(result.gpus), "GPU") + (f" ({names})" if names else "")]
    ranks = {gpu["rank"] for gpu in result.gpus}
    if result.world_size and result.world_size > len(ranks):
        which = f"rank {min(ranks)}" if len(ranks) == 1 else plural(len(ranks), "rank")
        parts.append(f"{which} of {result.world_size:,}")
    return f"{result.path}: {', '.join(parts)}."


def _steps_left_out(result: TraceResult) -> str:
    marked = [len(gpu["steps"]) for gpu in result.gpus if gpu["steps"][0]["step"] is not None]
    if marked and len(result.gpus) > tables.GPUS_WITH_STEPS:
        return " --every-step shows the steps."
    if (most := max(marked, default=0)) > tables.STEPS_SHOWN:
        shown = tables.STEPS_SHOWN
        return f" These are the {shown} idlest of {most:,} steps; --every-step shows all."
    return ""


def _remarks(result: TraceResult) -> Iterator[str]:
    if result.convolutions:
        each = (
            f"{one['algorithm']} {time_text(one['total_us'] / 1e6)} ({one['share']:.1%})"
            for one in result.convolutions
        )
        yield f"Convolutions: {', '.join(each)}."
    if len(working(result.gpus)) > 1 and not result.straggler:
        yield f"Straggler: none among these, as {result.no_straggler_because}."


def _drawn(result: TraceResult, most: int) -> tuple[list[tuple[str, Figures]], str]:
    """Returns the GPUs to draw with their labels, and a caption's remark if any is left out."""
    gpus = charts.worst(
        result.gpus, most, lambda gpu: (bool(gpu["kernels"]), gpu["loader_us"], gpu["idle_us"])
    )
    remark = f" These are the {most} GPUs that wait most." if len(result.gpus) > most else ""
    names = (label(gpu, result.gpus) + ("" if gpu["kernels"] else " (copies only)") for gpu in gpus)
    return list(zip(names, gpus, strict=True)), remark


def _shares(result: TraceResult) -> Chart:
    def percent(gpu: Figures) -> list[float]:
        parts = (sum(gpu[key] for key in keys) for _, keys in _NOT_COMPUTING.values())
        return [100 * share(part, gpu["span_us"]) for part in parts]

    gpus, remark = _drawn(result, _MOST_DRAWN)
    rows = [(name, percent(gpu)) for name, gpu in gpus]
    return charts.stacked_bars("Time with no compute", rows, _COLOURS, "% of the span", remark)


def _timeline(result: TraceResult) -> Iterator[Chart]:
    def strip(slices: Figures) -> charts.Strip:
        def total_ms(*keys: str) -> list[float]:
            return [sum(each) / 1000 for each in zip(*map(slices.__getitem__, keys), strict=True)]

        parts = {name: total_ms(*keys) for name, (_, keys) in _NOT_COMPUTING.items()}
        return charts.Strip(total_ms("span_us"), parts)

    gpus, remark = _drawn(result, _MOST_DRAWN)
    if rows := [(name, [strip(gpu["timeline"])]) for name, gpu in gpus if gpu.get("timeline")]:
        title, axis = "Each GPU over the trace", "ms from the GPU's first work"
        caption = f"Within each hundredth of the span, like time is drawn together.{remark}"
        yield charts.timelines(title, rows, _COLOURS, axis, caption, busy="compute")


def _steps(result: TraceResult) -> Iterator[Chart]:
    gpus, remark = _drawn(result, _MOST_LINES)
    lines = []
    for place, (name, gpu) in enumerate(gpus):
        if len(spans := [step["span_us"] / 1000 for step in gpu["steps"]]) > 1:
            lines.append((name, {"steps": [1] * len(spans), "ms": spans}, charts.line_style(place)))
    if lines:
        caption = f"Counted from the trace's first step.{remark}"
        yield charts.step_times("Step times", lines, caption)
