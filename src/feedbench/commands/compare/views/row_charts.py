"""Draws a comparison's rows: throughput, idle time, timelines, step times and scaling."""

from collections.abc import Iterator, Mapping
from typing import Any

from feedbench.commands.compare.labels import UNITS, decoder_mark, label, label_with_count
from feedbench.commands.compare.result import SYNTHETIC, Result, Row
from feedbench.report import charts
from feedbench.report.page import Chart
from feedbench.units import number, plural

_MOST_STRIPS, _MOST_ROWS, _MOST_COUNTS = 8, 16, 4
_IDLE = {
    "waits for input": charts.RED,
    "waits for replicas": charts.PINK,
    "other idle": charts.GREY,
}
_IDLE_KEYS = ("input_wait_ms", "replica_wait_ms", "other_idle_ms")


def throughput(result: Result) -> Iterator[Chart]:
    if not (rows := _timed(result)):
        return
    units, repeats = f"{_unit(result)}s", max(len(row.repeats) for row in rows)
    spread = f"Error bars are one standard deviation of {repeats} repeats."
    caption = spread if repeats > 1 else "One repeat, so there are no error bars."
    if any(row.pipeline == SYNTHETIC for row in rows):
        caption += " Grey is the ceiling: the same step on batches that are already in place."
    yield charts.bars(
        f"Throughput on {units}", [_bar(row, result) for row in rows], "samples/s", caption
    )
    if result.device["step_ms"] != 0:
        methods = ", ".join(sorted({str(row.idle_method) for row in rows}))
        caption = f"From the end of warm-up, with epoch boundaries. Idle method: {methods}."
        if any(row.gpus > 1 for row in rows):
            caption += " Each bar is the mean of its replicas, and one late batch stops them all."
        yield charts.stacked_bars(
            f"Idle time of the {units}",
            [(_name(row, result), _idle_percent(row)) for row in rows],
            _IDLE,
            "% of wall time",
            caption,
        )


def timelines(result: Result) -> Iterator[Chart]:
    for gpus, rows, left_out in _by_count(result):
        if result.device["step_ms"] == 0:  # flat out, a device is never busy
            return
        first = rows[0][1]
        caption = "The median repeat. Rows may time different numbers of steps."
        if gpus > 1:
            shown = (
                f", of the {_MOST_STRIPS} that wait most for input" if gpus > _MOST_STRIPS else ""
            )
            caption += f" Each {_unit(result)} has a strip{shown}."
        if (steps := max(first["steps"])) > 1:
            caption += f" The idle time of each {steps:,} steps is drawn together."
        if result.device["kind"] == "cuda":
            caption += " It is from stamps, which count a whole step as busy, and not from kernels."
        yield charts.timelines(
            f"Busy and idle on {plural(gpus, _unit(result))}",
            [(_name(row, result, count=False), _strips(course)) for row, course in rows],
            _IDLE,
            "seconds after warm-up",
            caption + left_out,
        )


def step_times(result: Result) -> Iterator[Chart]:
    for gpus, rows, left_out in _by_count(result):
        steps = max(rows[0][1]["steps"])
        merged = f" A line joins the means of {steps:,} steps; dots are their longest."
        yield charts.step_times(
            f"Step times on {plural(gpus, _unit(result))}",
            [(_name(row, result, count=False), each, _style(row, result)) for row, each in rows],
            f"The median repeat.{merged if steps > 1 else ''}{left_out}",
        )


def scaling(result: Result) -> Iterator[Chart]:
    curves: dict[str, list[Row]] = {}
    for row in _timed(result):
        if row.scaling_efficiency is not None:
            curves.setdefault(label(row, result.rows), []).append(row)
    counts = sorted({row.gpus for rows in curves.values() for row in rows})
    if len(counts) < 2:
        return
    drawn = charts.worst(
        [*curves], _MOST_ROWS, lambda name: -(curves[name][-1].scaling_efficiency or 0)
    )

    def draw(axes: Any) -> None:
        axes.plot(counts, counts, color=charts.PALE, linewidth=6, label="ideal")
        for name in drawn:
            rows = curves[name]
            speedups = [row.gpus * (row.scaling_efficiency or 0) for row in rows]
            style = {"label": charts.legend_name(name), **_style(rows[0], result)}
            axes.plot([row.gpus for row in rows], speedups, marker="o", ms=3, lw=1.2, **style)
        axes.set(xlabel=f"{_unit(result)}s", ylabel="speed-up", xticks=counts, ylim=(0, None))

    kind = "Input scaling" if result.device["kind"] == "emulated" else "Scaling"
    caption = charts.left_out(drawn, [*curves], "that scale worst")
    yield Chart(f"{kind} against the ideal", draw, caption=caption)


def _timed(result: Result) -> list[Row]:
    return [row for row in result.rows if row.samples_per_s]


def _by_count(result: Result) -> Iterator[tuple[int, list[tuple[Row, dict[str, Any]]], str]]:
    """Yields the rows to draw for the fewest GPUs and the most, and a caption on those left out."""
    rows = [(row, row.timeline) for row in result.rows if row.timeline]
    counts = sorted({row.gpus for row, _ in rows})
    drawn = counts[:1] + counts[1:][1 - _MOST_COUNTS :]
    others = f" Only {len(drawn)} of the {len(counts)} numbers of {_unit(result)}s are drawn."
    for gpus in drawn:
        every = [each for each in rows if each[0].gpus == gpus]
        some = charts.worst(every, _MOST_ROWS, lambda each: each[0].idle_fraction or 0)
        left_out = charts.left_out(some, every, "rows that idle most")
        yield gpus, some, left_out + others * (drawn != counts)


def _unit(result: Result) -> str:
    return UNITS[result.device["kind"]]


def _name(row: Row, result: Result, *, count: bool = True) -> str:
    name = (label_with_count if count else label)(row, result.rows) + decoder_mark(row)
    return name if row.status == "ok" else f"{name} ({row.status})"


def _bar(row: Row, result: Result) -> charts.Bar:
    rate = row.samples_per_s or 0
    colour = charts.BLUE if row.status == "ok" else charts.ORANGE
    return charts.Bar(
        _name(row, result),
        rate,
        number(rate, 1, 0 if rate >= 100 else 1),
        row.samples_per_s_stdev,
        charts.GREY if row.pipeline == SYNTHETIC else colour,
    )


def _idle_percent(row: Row) -> list[float]:
    parts = row.input_wait_fraction, row.replica_wait_fraction, row.other_idle_fraction
    return [100 * (part or 0) for part in parts]


def _strips(course: Mapping[str, Any]) -> list[charts.Strip]:
    def seconds(milliseconds: list[float]) -> list[float]:
        return [each / 1000 for each in milliseconds]

    return [
        charts.Strip(
            seconds(course["ms"]),
            {name: seconds(device[key]) for name, key in zip(_IDLE, _IDLE_KEYS, strict=True)},
        )
        for device in charts.worst(
            course["devices"], _MOST_STRIPS, lambda d: sum(d["input_wait_ms"])
        )
    ]


def _style(row: Row, result: Result) -> dict[str, Any]:
    """Returns a pipeline's colour and dashes, which are the same in every chart."""
    if row.pipeline == SYNTHETIC:
        dashes = {"tensorflow": "-", "torch": "--"}.get(row.framework or "", ":")
        return {"color": charts.GREY, "linestyle": dashes}
    names = dict.fromkeys(each.pipeline for each in result.rows if each.pipeline != SYNTHETIC)
    return charts.line_style(list(names).index(row.pipeline))
