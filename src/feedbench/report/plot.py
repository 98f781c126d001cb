"""The curves of a cache run."""

import io
import textwrap
from itertools import cycle
from pathlib import Path
from typing import Any

from feedbench.errors import FeedbenchError
from feedbench.report import files, table, terminal
from feedbench.report.result import Result, Row

_FORMATS = ("png", "svg", "pdf")
# Okabe and Ito's colours, and dashes too, since healthy caches draw the very same curve.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#000000")
_DASHES = ("-", "--", "-.", ":")
_CURVES = {
    "cache_bytes": "Cache size (MB)",
    "memory_bytes": "Process memory (MB)",
    "source_bytes_read": "Read from the source so far (MB)",
}


def require_plottable(path: Path) -> None:
    if path.suffix[1:].lower() not in _FORMATS:
        raise FeedbenchError(f"Cannot draw {path}. End its name with .png, .svg or .pdf.")
    files.require_writable(path)


def save(figure: Any, path: Path) -> None:
    figure.savefig(picture := io.BytesIO(), format=path.suffix[1:].lower())
    files.write_whole(path, picture.getvalue())


def curves(result: Result) -> Any:
    if result.command != "cache":
        raise FeedbenchError("Only the result of cache_growth has curves. Print this one instead.")
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    class Shown(Figure):
        def _repr_png_(self) -> bytes:  # a notebook shows only pyplot's figures by itself
            self.savefig(picture := io.BytesIO(), format="png")
            return picture.getvalue()

    figure = Shown(figsize=(10, 6.6), dpi=100, layout="constrained")
    *panels, times = figure.subplots(2, 2).flat
    rows = [row for row in result.rows if row.curve]
    for place, (row, colour, dashes) in enumerate(zip(rows, cycle(_COLOURS), cycle(_DASHES))):
        width = 1.5 + 2.5 * (len(rows) - 1 - place) / len(rows)  # so that none hides an earlier one
        style = {
            "linestyle": dashes,
            "color": colour,
            "linewidth": width,
            "label": _legend(row, result),
        }
        for panel, key in zip(panels, _CURVES, strict=True):
            if None not in row.curve[key] and (row.cache or key != "cache_bytes"):
                megabytes = [size / 1e6 for size in row.curve[key]]
                panel.plot(row.curve["epoch"], megabytes, **style)
        if max(row.curve["cache_bytes"]) < row.by_epoch[-1]["written_bytes"] / 2:
            _draw_held_back(panels[0], row, colour)
        _draw_times(times, row, place / len(rows), 1 / len(rows), colour)
    for panel, title in zip(panels, _CURVES.values(), strict=True):
        panel.set(title=title, xlabel="Epochs done")
        top = panel.get_ylim()[1]
        panel.set_ylim(-0.02 * top, 1.04 * top)
        panel.grid(alpha=0.25)
        if not panel.lines:
            panel.text(0.5, 0.5, "not measured", ha="center", transform=panel.transAxes)
            panel.set(xticks=[], yticks=[])
    times.set(title="Time for each epoch (s); pale is idle", xlabel="Epoch")
    for panel in (*panels, times):
        panel.spines[["top", "right"]].set_visible(False)
        if panel.has_data():
            panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    heading = f"{terminal.workload_line(result)} {terminal.banner(result.device, result.machine)}"
    figure.suptitle(_plain(textwrap.fill(heading, 135)), fontsize=9)
    if rows:
        figure.legend(
            handles=panels[1].lines,
            handlelength=4,
            loc="outside lower center",
            ncols=min(3, len(rows)),
            frameon=False,
        )
    return figure


def _draw_held_back(panel: Any, row: Row, colour: str) -> None:
    """A small cache's files stay empty, since its writer buffers megabytes."""
    written = [size / 1e6 for size in row.curve["written_bytes"]]
    panel.plot(row.curve["epoch"], written, color=colour, linewidth=0.8)
    end = (row.curve["epoch"][-1], written[-1])
    panel.annotate("put in, but not on disk  ", end, color=colour, ha="right", va="center")


def _draw_times(panel: Any, row: Row, place: float, width: float, colour: str) -> None:
    lefts = [number + 0.6 + 0.8 * place for number in range(len(row.by_epoch))]
    idle = [epoch["seconds"] * epoch["idle_fraction"] for epoch in row.by_epoch]
    busy = [epoch["seconds"] - waited for epoch, waited in zip(row.by_epoch, idle, strict=True)]
    style = {"width": 0.72 * width, "align": "edge", "color": colour}
    panel.bar(lefts, busy, **style)
    panel.bar(lefts, idle, bottom=busy, alpha=0.35, **style)


def _legend(row: Row, result: Result) -> str:
    verdict = row.cache["verdict"].replace("-", " ") if row.cache else "no cache"
    differs = "" if row.status == "ok" else f", {row.status}"
    # The space keeps a name that starts with an underscore in the legend.
    return _plain(f" {table.label_with_count(row, result.rows)} ({verdict}{differs})")


def _plain(text: str) -> str:
    return text.encode(errors="replace").decode().replace("$", r"\$")
