"""Draws Charts with Matplotlib: one as SVG for a page, or all of them as a picture."""

import io
import math
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from feedbench.errors import FeedbenchError
from feedbench.report.page import Chart, Page
from feedbench.report.printable import plain

NARROW, WIDE = 4.7, 10.0  # inches; a narrow chart is still legible on a phone
_HEIGHT = 2.7  # inches, without the legend, of a chart that asks for none
_STYLE: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8c939b",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.alpha": 0.3,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "svg.fonttype": "none",
}
_GREY = "#57606a"
_LETTERS_AN_INCH, _LINE_INCHES = 13, 0.17


def literal(text: str) -> str:
    """Escapes dollars, between which Matplotlib would read mathematics."""
    return plain(text).replace("$", r"\$")


def svg(chart: Chart, inches: float, salt: str) -> str:
    """Returns a chart as an element of HTML. The salt keeps its ids apart from other charts'."""
    with _styled({"svg.hashsalt": salt}):
        figure = _figure(inches)
        figure.set_figheight(_draw(chart, figure, inches))
        figure.savefig(text := io.StringIO(), format="svg")
    drawn = text.getvalue()
    drawn = re.sub(r"<metadata>.*?</metadata>|<style.*?</style>", "", drawn, flags=re.S)
    drawn = re.sub(r'<g id="[^"]*"', "<g", drawn[drawn.index("<svg") :])
    return re.sub(r' xmlns(:xlink)?="[^"]*"', "", drawn, count=2)


def picture(page: Page) -> Any:
    """Returns a Matplotlib figure of the charts, headed by the page's setting and caution."""
    if not page.charts():
        raise FeedbenchError(
            "This result has no figures to draw. Its HTML report says what it has."
        )
    lines = list(_side_by_side(page.charts()))
    said = [part for part in (" ".join(page.setting), page.caution) if part]
    heading = [line for part in said for line in _wrapped(part, 140)]
    captions = (
        f"{chart.title}. {chart.caption.strip()}" for chart in page.charts() if chart.caption
    )
    footnotes = [line for caption in captions for line in _wrapped(caption, 170)]
    with _styled():
        figure = _figure(WIDE)
        figure.supxlabel(
            "\n".join(map(literal, footnotes)), x=0.01, ha="left", size=7.5, color=_GREY
        )
        figure.suptitle("\n".join(map(literal, heading)), size=9)
        grid, heights = figure.add_gridspec(len(lines), 2), [0.0] * len(lines)
        for row, line in enumerate(lines):
            for column, chart in enumerate(line):
                place = grid[row, :] if chart.is_wide else grid[row, column]
                needed = _draw(
                    chart, figure.add_subfigure(place), WIDE if chart.is_wide else NARROW
                )
                heights[row] = max(heights[row], needed)
        grid.set_height_ratios(heights)
        figure.set_figheight(sum(heights) + _LINE_INCHES * len(heading + footnotes))
    return figure


def encoded(figure: Any, format: str) -> bytes:
    with _styled():
        figure.savefig(contents := io.BytesIO(), format=format)
    return contents.getvalue()


def _wrapped(text: str, letters: int) -> list[str]:
    return textwrap.wrap(text, letters, break_on_hyphens=False)  # keeps --step-ms whole


def _side_by_side(charts: Sequence[Chart]) -> Iterator[list[Chart]]:
    left = list(charts)
    while left:
        first = left.pop(0)
        is_pair = left and not first.is_wide and not left[0].is_wide
        yield [first, left.pop(0)] if is_pair else [first]


def _figure(width: float) -> Any:
    from matplotlib.figure import Figure

    class Shown(Figure):
        def _repr_png_(self) -> bytes:  # a notebook shows only pyplot's figures by itself
            return encoded(self, "png")

    return Shown(figsize=(width, 1), dpi=100, layout="constrained")


def _draw(chart: Chart, figure: Any, inches: float) -> float:
    """Draws a chart with its title and legend, and returns the height that it needs."""
    axes = figure.subplots()
    height = chart.draw(axes) or _HEIGHT
    title = _wrapped(chart.title, int(_LETTERS_AN_INCH * (inches - 0.6)))
    figure.suptitle("\n".join(map(literal, title)), x=0.01, ha="left", size=9.5, weight="bold")
    handles, names = axes.get_legend_handles_labels()
    more_lines = len(title) - 1
    if handles:
        longest = max(len(line) for name in names for line in name.splitlines())
        columns = max(1, int(_LETTERS_AN_INCH * inches * 1.2 / (longest + 6)))
        figure.legend(handles, names, loc="outside lower center", ncols=columns, columnspacing=1)
        tallest = max(len(name.splitlines()) for name in names)
        more_lines += 1 + tallest * math.ceil(len(names) / columns)
    return height + _LINE_INCHES * more_lines


@contextmanager
def _styled(more: Any = None) -> Iterator[None]:
    """Sets the user's own Matplotlib settings aside, since they could hand names to TeX."""
    from matplotlib import style

    with style.context(["default", _STYLE, more or {}]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield
