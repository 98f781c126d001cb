"""How caches grew: the curves of a cache run, or the sizes that a comparison saw."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from feedbench.report import table
from feedbench.report.page import charts
from feedbench.report.page.document import Chart
from feedbench.report.result import Result, Row

_CURVES = {
    "cache_bytes": "Cache size",
    "memory_bytes": "Process memory",
    "source_bytes_read": "Read from the source so far",
}


def of_result(result: Result) -> Iterator[Chart]:
    if rows := [row for row in result.rows if row.curve]:
        yield from (_curves(key, rows, result) for key in _CURVES)
        yield _epoch_times(rows, result)
    elif cached := [row for row in result.rows if any(row.cache_bytes_by_epoch)]:
        yield sizes(
            [(table.label_with_count(r, result.rows), r.cache_bytes_by_epoch) for r in cached]
        )


def sizes(caches: Sequence[tuple[str, Sequence[int]]]) -> Chart:
    def draw(axes: Any) -> None:
        for place, (name, by_epoch) in enumerate(caches):
            style = _style(name, place, len(caches))
            axes.plot(range(1, len(by_epoch) + 1), _megabytes(by_epoch), marker="o", ms=4, **style)
        _label(axes)

    return Chart("Cache size", draw, caption="At the end of each epoch.")


def _curves(key: str, rows: Sequence[Row], result: Result) -> Chart:
    def draw(axes: Any) -> None:
        for place, row in enumerate(rows):
            if None in row.curve[key] or (key == "cache_bytes" and not row.cache):
                continue
            style = _style(_name(row, result), place, len(rows))
            axes.plot(row.curve["epoch"], _megabytes(row.curve[key]), **style)
            if key == "cache_bytes" and max(row.curve[key]) < row.by_epoch[-1]["written_bytes"] / 2:
                _draw_held_back(axes, row, style["color"])
        _label(axes)

    return Chart(_CURVES[key], draw)


def _draw_held_back(axes: Any, row: Row, colour: str) -> None:
    """A small cache's files stay empty, since its writer buffers megabytes."""
    written = _megabytes(row.curve["written_bytes"])
    axes.plot(row.curve["epoch"], written, color=colour, linewidth=0.8)
    end = (row.curve["epoch"][-1], written[-1])
    axes.annotate("put in, but not on disk  ", end, color=colour, ha="right", va="center")


def _epoch_times(rows: Sequence[Row], result: Result) -> Chart:
    has_idle = result.device["step_ms"] != 0

    def draw(axes: Any) -> None:
        for place, row in enumerate(rows):
            lefts = [number + 0.6 + 0.8 * place / len(rows) for number in range(len(row.by_epoch))]
            seconds = np.array([epoch["seconds"] for epoch in row.by_epoch])
            idle = seconds * [has_idle * epoch["idle_fraction"] for epoch in row.by_epoch]
            busy = seconds - idle
            colour = charts.line_style(place)["color"]
            style = {"width": 0.72 / len(rows), "align": "edge", "color": colour}
            axes.bar(lefts, busy, label=charts.legend_name(_name(row, result)), **style)
            axes.bar(lefts, idle, bottom=busy, alpha=0.35, **style)
        axes.set(xlabel="epoch", ylabel="seconds")
        axes.locator_params("x", integer=True)

    where = " on emulated GPUs" if result.device["kind"] == "emulated" else ""
    return Chart(f"Epoch times{where}{'; pale is idle' if has_idle else ', flat out'}", draw)


def _style(name: str, place: int, count: int) -> dict[str, Any]:
    width = 1.5 + 2.5 * (count - 1 - place) / count  # so that none hides an earlier one
    return {"linewidth": width, "label": charts.legend_name(name), **charts.line_style(place)}


def _label(axes: Any) -> None:
    axes.set(xlabel="epochs done", ylabel="MB")
    top = axes.get_ylim()[1]
    axes.set_ylim(-0.02 * top, 1.04 * top)
    axes.locator_params("x", integer=True)
    if not axes.lines:
        axes.text(0.5, 0.5, "not measured", ha="center", transform=axes.transAxes)
        axes.set(xticks=[], yticks=[])


def _name(row: Row, result: Result) -> str:
    verdict = row.cache["verdict"].replace("-", " ") if row.cache else "no cache"
    differs = "" if row.status == "ok" else f", {row.status}"
    return f"{table.label_with_count(row, result.rows)} ({verdict}{differs})"


def _megabytes(byte_counts: Sequence[int]) -> list[float]:
    return [count / 1e6 for count in byte_counts]
