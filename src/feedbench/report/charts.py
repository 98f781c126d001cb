"""Makes the few kinds of chart that pages have.

Each leaves its work to `draw`, since a Page is also made for a terminal, which draws no chart.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from feedbench.report import wrapping
from feedbench.report.drawing import NARROW, WIDE, literal
from feedbench.report.page import Chart

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, RED = "#0072b2", "#e69f00", "#009e73", "#d55e00"
PINK, SKY, GREY, PALE = "#cc79a7", "#56b4e9", "#8c939b", "#cfe3f0"
_COLOURS = (BLUE, ORANGE, GREEN, RED, PINK, SKY, "#000000")
_DASHES = ("-", "--", "-.", ":")
_NAME_WIDTH, _LONGEST_NAME = 24, 140
_MOST_CACHES = 16
_MOST_BARS = 40  # more could not be read, and each takes Matplotlib long
# In inches: a band's column of words, a line of them, and a panel with its title and ticks.
_WORDS, _LINE, _PANEL, _GAP = 2.15, 0.165, 1.1, 0.07

Item = TypeVar("Item")
Parts = Mapping[str, str]  # the colour of each part, by its name in the legend


@dataclass(frozen=True)
class Bar:
    name: str
    value: float
    text: str
    error: float | None = None
    colour: str = BLUE
    interval: Sequence[float] | None = None  # in place of an error, if it is lopsided

    @property
    def ends(self) -> Sequence[float]:
        return self.interval or (self.value - (self.error or 0), self.value + (self.error or 0))


@dataclass(frozen=True)
class Strip:
    """One device's time. Each stretch is drawn as its parts in order, and the rest as busy."""

    lengths: Sequence[float]
    parts: Mapping[str, Sequence[float]]


@dataclass(frozen=True)
class Band:
    """A name and a verdict, with small panels that show why."""

    name: str
    verdict: str
    colour: str
    remarks: Sequence[str]
    panels: Sequence[Callable[[Any], None]]  # each draws on axes of its own
    instead: str = ""  # said where there are no panels


def line_style(place: int) -> dict[str, Any]:
    """Returns a colour and dashes too, since equal pipelines draw the very same curve."""
    return {"color": _COLOURS[place % len(_COLOURS)], "linestyle": _DASHES[place % len(_DASHES)]}


def worst(items: Sequence[Item], most: int, badness: Callable[[Item], Any]) -> list[Item]:
    """Returns the `most` worst items in their order, so that a chart keeps the one at fault."""
    ranked = sorted(range(len(items)), key=lambda place: badness(items[place]), reverse=True)
    return [items[place] for place in sorted(ranked[:most])]


def left_out(drawn: Sequence[object], every: Sequence[object], which: str) -> str:
    """Returns a sentence for the end of a caption, if not every item is drawn."""
    return f" Of {len(every):,}, these are the {len(drawn)} {which}." * (len(drawn) < len(every))


def legend_name(name: str) -> str:
    """Returns a name with a space first, or one that starts with an underscore is left out."""
    return f" {_wrapped(name)}"


def bars(title: str, every: Sequence[Bar], unit: str, caption: str = "") -> Chart:
    ranked, half = sorted(every, key=lambda bar: bar.value), _MOST_BARS // 2
    extremes = set(map(id, [*ranked[:half], *ranked[-half:]]))
    drawn = [bar for bar in every if id(bar) in extremes]
    caption += left_out(drawn, every, "longest and shortest")

    def draw(axes: Any) -> float:
        for place, bar in enumerate(drawn):
            low, high = bar.ends
            errors = [[max(0, bar.value - low)], [max(0, high - bar.value)]] if low < high else None
            axes.barh(place, bar.value, 0.7, xerr=errors, color=bar.colour, capsize=2.5)
            _write_after(axes, high, place, bar.text)
        axes.set_xlim(0, 1.22 * max(bar.ends[1] for bar in drawn) or 1)
        return _name_rows(axes, [bar.name for bar in drawn], unit)

    return Chart(title, draw, caption)


def stacked_bars(
    title: str,
    every: Sequence[tuple[str, Sequence[float]]],
    parts: Parts,
    unit: str,
    caption: str = "",
) -> Chart:
    rows = worst(every, _MOST_BARS, lambda row: sum(row[1]))
    caption += left_out(rows, every, "longest")

    def draw(axes: Any) -> float:
        ends, values = np.zeros(len(rows)), np.array([each for _, each in rows], float)
        for (name, colour), widths in zip(parts.items(), values.T, strict=True):
            if widths.any():
                axes.barh(range(len(rows)), widths, 0.7, ends, color=colour, label=name)
                ends = ends + widths
        for place, end in enumerate(ends):
            _write_after(axes, end, place, f"{end:,.{1 if ends.max() >= 10 else 2}f}")
        axes.set_xlim(0, 1.15 * ends.max() or 1)
        return _name_rows(axes, [name for name, _ in rows], unit)

    return Chart(title, draw, caption)


def timelines(
    title: str,
    rows: Sequence[tuple[str, Sequence[Strip]]],
    parts: Parts,
    unit: str,
    caption: str,
    busy: str = "busy",
) -> Chart:
    """Returns a chart in which each row has a strip for each of its devices, from the top."""

    def draw(axes: Any) -> float:
        boxes: dict[str, list[Any]] = {name: [] for name in (busy, *parts)}
        for place, (_, strips) in enumerate(rows):
            for number, strip in enumerate(strips):
                pitch = 0.8 / len(strips)
                top = place - 0.4 + number * pitch
                band = top, top + 0.85 * pitch
                boxes[busy].append((0, sum(strip.lengths), *band))
                starts = np.cumsum([0, *strip.lengths[:-1]])
                for name, lengths in strip.parts.items():
                    spans = zip(starts, starts := starts + lengths, strict=True)
                    boxes[name] += [(*span, *band) for span in spans if span[0] != span[1]]
        for name, colour in {busy: PALE, **parts}.items():
            if boxes[name]:
                _fill(axes, boxes[name], facecolor=colour, label=name)
        axes.margins(x=0)
        axes.grid(False)
        most = max(len(strips) for _, strips in rows)
        return _name_rows(axes, [name for name, _ in rows], unit, max(0.3, 0.13 * most))

    return Chart(title, draw, caption, is_wide=True)


def step_times(
    title: str,
    lines: Sequence[tuple[str, Mapping[str, Any], dict[str, Any]]],
    caption: str = "",
) -> Chart:
    """Returns a chart of step times. Each line is a name, a timeline's keys and a style."""

    def draw(axes: Any) -> None:
        for name, timeline, style in lines:
            steps = np.array(timeline["steps"])
            ends, means = steps.cumsum(), np.array(timeline["ms"]) / steps
            marker = "o" if len(steps) < 20 else None
            axes.plot(ends, means, lw=1.2, marker=marker, ms=3, label=legend_name(name), **style)
            if steps.max() > 1 and (longest := timeline.get("longest_step_ms")):
                axes.plot(ends, longest, ".", markersize=2, color=style["color"])
        axes.set(xlabel="step", ylabel="ms")
        axes.set_ylim(0, 1.05 * axes.dataLim.y1 or 1)
        axes.locator_params("x", integer=True)

    return Chart(title, draw, caption=caption)


def cache_sizes(every: Sequence[tuple[str, Sequence[int]]]) -> Chart:
    """Returns a chart of each named cache's bytes at the end of each epoch."""
    caches = worst(every, _MOST_CACHES, lambda cache: max(cache[1], default=0))

    def draw(axes: Any) -> None:
        for place, (name, by_epoch) in enumerate(caches):
            width = 1.5 + 2.5 * (1 - (place + 1) / len(caches))  # so none hides an earlier one
            style = {"lw": width, "label": legend_name(name), **line_style(place)}
            epochs = range(1, len(by_epoch) + 1)
            axes.plot(epochs, np.divide(by_epoch, 1e6), marker="o", ms=4, **style)
        top = axes.get_ylim()[1]
        axes.set(xlabel="epochs done", ylabel="MB", ylim=(-0.02 * top, 1.04 * top))
        axes.locator_params("x", integer=True)

    rest = left_out(caches, every, "largest")
    return Chart("Cache size", draw, caption=f"At the end of each epoch.{rest}")


def bands(title: str, drawn: Sequence[Band], caption: str) -> Chart:
    """Returns a chart of bands, whose panels stand beside the words, or below on a narrow page."""

    def draw(sheet: Any) -> float:
        width = WIDE if sheet.figure.bbox.width > 1.5 * NARROW * sheet.figure.dpi else NARROW
        top = 0.0
        for band in drawn:
            top = _draw_band(sheet, band, top, width) + _GAP
        sheet.set(xlim=(0, width), ylim=(top, 0))
        sheet.set_axis_off()
        return top + 2.5 * _LINE  # with the title and its margins

    return Chart(title, draw, caption=caption, is_wide=True)


def _draw_band(sheet: Any, band: Band, top: float, width: float) -> float:
    """Draws one band, and returns where it ends.

    The sheet's unit is an inch, since solving a layout of so many axes would take seconds.
    """

    def write(text: str, left: float, top: float, right: float, **style: Any) -> float:
        lines = _wrapped(text, int((right - left) * (12 if "weight" in style else 15)))
        sheet.text(left, top, lines, va="top", linespacing=1.3, in_layout=False, **style)
        return top + _LINE * (lines.count("\n") + 1)

    is_beside = width == WIDE
    right = _WORDS if is_beside else width
    end = write(band.name, 0.15, top + _GAP, right, weight="bold", size=8.5)
    badge = {"facecolor": band.colour, "linewidth": 0, "boxstyle": "round,pad=0.25"}
    ink = "black" if band.colour == ORANGE else "white"
    end = write(band.verdict, 0.19, end + _GAP, right, color=ink, weight="bold", bbox=badge)
    end += _GAP / 2
    for remark in band.remarks:
        end = write(remark, 0.15, end + _GAP / 2, right, size=8)
    left, start, across = (_WORDS, top, len(band.panels)) if is_beside else (0.1, end, 2)
    if band.instead:
        end = max(end, write(band.instead, left + 0.05, start + _GAP, width, size=8.5))
    for place, draw in enumerate(band.panels):
        (line, column), pitch = divmod(place, across), (width - left) / across
        box = (
            left + column * pitch + 0.55,
            start + line * _PANEL + 0.26,
            pitch - 0.66,
            _PANEL - 0.46,
        )
        axes = sheet.inset_axes(box, transform=sheet.transData, in_layout=False)
        axes.tick_params(labelsize=7, length=2, pad=1.5)
        draw(axes)
        axes.set_title(axes.get_title(), x=-0.42 / box[2], y=1, ha="left", size=8, pad=5)
        end = max(end, start + (line + 1) * _PANEL - _GAP / 2)
    edges = top, end + _GAP / 2
    sheet.fill_between((0, width), *edges, color=band.colour, alpha=0.07, linewidth=0)
    sheet.fill_between((0, 0.06), *edges, color=band.colour, linewidth=0)
    return edges[1]


def _fill(axes: Any, boxes: Sequence[Sequence[float]], **style: Any) -> None:
    """Fills boxes, each a left, right, top and bottom, as one path, which is far quicker."""
    from matplotlib.collections import PolyCollection
    from matplotlib.path import Path

    corners = np.array(boxes)[:, [[0, 2], [1, 2], [1, 3], [0, 3]]]
    path: Any = Path.make_compound_path_from_polys(corners)
    filled = PolyCollection([], linewidth=0, snap=False, **style)
    filled.set_verts_and_codes([path.vertices], [path.codes])
    axes.add_collection(filled)


def _write_after(axes: Any, end: float, place: int, text: str) -> None:
    axes.annotate(text, (end, place), (3, 0), textcoords="offset points", va="center", size=8)


def _name_rows(axes: Any, names: Sequence[str], unit: str, each: float = 0.23) -> float:
    """Labels the axes, and returns the height in inches that rows of `each` or more need."""
    labels = [_wrapped(name) for name in names]
    axes.set_yticks(range(len(names)), labels)
    axes.set(ylim=(len(names) - 0.5, -0.5), xlabel=unit)
    axes.tick_params("y", length=0)
    axes.grid(False, axis="y")
    axes.locator_params("x", nbins=5)
    axes.xaxis.set_major_formatter(lambda value, _: f"{value:,.8g}")
    lines = max(label.count("\n") + 1 for label in labels)
    return 0.95 + len(names) * max(each, 0.16 * lines)


def _wrapped(name: str, letters: int = _NAME_WIDTH) -> str:
    half = _LONGEST_NAME // 2
    short = name if len(name) <= _LONGEST_NAME else f"{name[:half]}…{name[-half:]}"
    return "\n".join(map(literal, wrapping.lines(short, letters, wrapping.NAME)))
