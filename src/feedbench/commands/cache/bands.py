"""Draws how caches grew, as a band of small panels for each row of a cache run."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from feedbench.cache import growth
from feedbench.commands.cache import conclusion
from feedbench.commands.compare.labels import label_with_count
from feedbench.commands.compare.result import Result, Row
from feedbench.report import charts
from feedbench.report.page import Chart
from feedbench.units import size_text, three_digits

_VERDICTS = {
    growth.STABLE: ("stable", charts.GREEN),
    growth.GROWING: ("growing", charts.ORANGE),
    growth.NEVER_COMPLETED: ("never completed", charts.ORANGE),
    None: ("no cache", charts.GREY),
}
_STATUSES = {
    "different": ("data differs", charts.RED),
    "failed": ("failed", charts.RED),
    "skipped": ("skipped", charts.GREY),
}
_ABOUT_SPEED = ("input-bound", "straggler", "read-amplification")
_FLAT_BELOW = 0.1  # of a panel's height
_MOST_DRAWN = 16


def of_rows(result: Result) -> Chart:
    """Returns the chart with a band for each row, or for the worst if there are many."""
    where = " on emulated GPUs" if result.device["kind"] == "emulated" else ""
    times = "Epochs ran flat out." if _is_flat_out(result) else "The dark part of an epoch is idle."
    several = any(row.gpus > 1 for row in result.rows)
    counts = " A name ends with its number of replicas." if several else ""
    every = [_band(row, result) for row in result.rows]
    by_harm = [charts.GREY, charts.GREEN, charts.ORANGE, charts.RED]
    drawn = charts.worst(every, _MOST_DRAWN, lambda band: by_harm.index(band.colour))
    return charts.bands(
        f"What each cache did{where}",
        drawn,
        "A healthy cache fills once and stays flat, and then the source is no longer read. "
        f"Panels of one kind share a scale, unless zoomed. {times}{counts}"
        + charts.left_out(drawn, every, "rows with the worst verdicts"),
    )


def _band(row: Row, result: Result) -> charts.Band:
    codes = dict.fromkeys(
        each.code
        for each in result.findings
        if (each.pipeline, each.gpus) == (row.pipeline, row.gpus) and each.code not in _ABOUT_SPEED
    )
    verdict, colour = _VERDICTS[row.cache["verdict"] if row.cache else None]
    if row.status != "ok":
        verdict, colour = _STATUSES[row.status]
    elif codes and colour != charts.ORANGE:
        verdict, colour = f"{verdict}, but at risk", charts.ORANGE
    name = label_with_count(row, result.rows)
    remarks = [*(f"finding: {code}" for code in codes), *_about_writes(row)]
    if not row.curve:
        reason = next(iter(row.reasons), "the run did not reach it")
        return charts.Band(name, verdict, colour, remarks, [], f"Not measured: {reason}")
    panels: list[Callable[..., None]] = [
        partial(_cache, colour=colour),
        partial(_total, key="source_bytes_read", title="Read from source"),
        partial(_total, key="memory_bytes", title="Process memory"),
        _times,
    ]
    drawn = [partial(panel, row=row, result=result) for panel in panels]
    return charts.Band(name, verdict, colour, remarks, drawn)


def _cache(axes: Any, row: Row, result: Result, colour: str) -> None:
    if not row.cache:
        _leave_empty(axes, "Cache: none")
        return
    epochs, stored = row.curve["epoch"], row.curve["cache_bytes"]
    kept, title = stored, f"Cache size: {size_text(conclusion.kept_bytes(row))}"
    filled = {"color": colour, "alpha": 0.6, "linewidth": 0}
    if row.cache["verdict"] == growth.GROWING:
        kept = row.curve["written_bytes"]
        axes.fill_between(epochs, stored, kept, **filled | {"alpha": 0.25})
    elif row.cache["verdict"] == growth.NEVER_COMPLETED:
        # What it wrote is not drawn, since a rising line would read as growth.
        kept, title = [0] * len(stored), "Cache: keeps nothing"
        filled = {"facecolor": "none", "edgecolor": charts.GREY, "hatch": "////", "linewidth": 0.5}
    axes.fill_between(epochs, stored, **filled)
    axes.plot(epochs, kept, color=colour, linewidth=1.8, clip_on=False, zorder=3)
    top = max(map(_cache_height, result.rows))
    if 0 < _cache_height(row) < _FLAT_BELOW * top:
        top, title = _cache_height(row), f"{title} (zoomed)"
    _frame(axes, row, title, top, size_text)


def _about_writes(row: Row) -> Iterator[str]:
    if not row.cache:
        return
    written, stored = conclusion.written_bytes(row), row.curve["cache_bytes"]
    if row.cache["verdict"] == growth.NEVER_COMPLETED:
        drawn = " (hatched)" if max(stored) > _FLAT_BELOW * _cache_height(row) else ""
        yield f"{size_text(written)} written, and all thrown away{drawn}"
    elif row.cache["verdict"] == growth.GROWING:
        if not row.by_epoch[-1]["written_bytes"]:
            yield "several epochs' worth was written ahead, so it ends flat"
        if "disk" in row.cache["kind"] and written > stored[-1]:
            yield f"{size_text(written - stored[-1])} is still in the write buffer (pale)"


def _cache_height(row: Row) -> float:
    """Returns a panel's scale. An epoch's writes count, or a lock file alone could fill it."""
    if not row.cache:
        return 0
    written = row.by_epoch[-1]["written_bytes"]
    return max(*row.curve["cache_bytes"], conclusion.kept_bytes(row), written)


def _total(axes: Any, row: Row, result: Result, key: str, title: str) -> None:
    if None in (values := row.curve[key]):
        _leave_empty(axes, f"{title}: unknown")
        return
    axes.plot(row.curve["epoch"], values, color=charts.BLUE, lw=1.4, clip_on=False, zorder=3)
    top = max(value or 0 for each in result.rows for value in each.curve.get(key, []))
    _frame(axes, row, f"{title}: {size_text(values[-1])}", top, size_text)


def _times(axes: Any, row: Row, result: Result) -> None:
    seconds = np.array([epoch["seconds"] for epoch in row.by_epoch])
    middles, title = np.arange(len(seconds)) + 0.5, f"Last epoch: {three_digits(seconds[-1])} s"
    axes.bar(middles, seconds, color=charts.SKY, alpha=0.5)
    if not _is_flat_out(result):
        shares = [epoch["idle_fraction"] for epoch in row.by_epoch]
        axes.bar(middles, -seconds * shares, bottom=seconds, color=charts.BLUE)
        title += f", {shares[-1]:.0%} idle"
    top = max(epoch["seconds"] for each in result.rows for epoch in each.by_epoch)
    _frame(axes, row, title, top, lambda value: f"{value:,g} s")


def _frame(axes: Any, row: Row, title: str, top: float, unit: Callable[[float], str]) -> None:
    """Sets a panel's title and ticks. Those carry the units, since labels have no room."""
    from matplotlib.ticker import MaxNLocator

    axes.set(title=title, xlim=(0, len(row.by_epoch)), ylim=(0, 1.08 * top or 1))
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True))
    axes.xaxis.set_major_formatter(lambda epoch, _: f"{epoch:g}" if epoch else "epoch 0")
    axes.get_xticklabels()[0].set_horizontalalignment("right")
    axes.yaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(lambda value, _: unit(value) if value and top else "")


def _leave_empty(axes: Any, title: str) -> None:
    axes.set_title(title)
    axes.set_axis_off()


def _is_flat_out(result: Result) -> bool:
    return bool(result.device["step_ms"] == 0)
