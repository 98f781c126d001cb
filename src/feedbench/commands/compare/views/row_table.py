"""The table of rows: one of 100 columns, or two on a narrower terminal."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from itertools import groupby

from rich import box
from rich.table import Table
from rich.text import Text

from feedbench.commands.compare.result import SYNTHETIC, Result, Row
from feedbench.report.terminal import WIDTH
from feedbench.units import number, plural, three_digits

KEYS = 2  # the first columns, which tell the rows apart
UNITS = {"emulated": "emulated GPU", "cuda": "GPU", "cpu": "CPU replica"}
_BUILT_ON = {"datasets": "tf.data", "queue": "FIFOQueue", SYNTHETIC: "ceiling"}
_SHORT_FRAMEWORKS = {"tensorflow": "tf", "torch": "torch"}
_VERDICT_STYLES = {"different": "bold red", "failed": "bold red", "skipped": "yellow"}

Column = tuple[str, Callable[[Row], str | Text]]


def tables(result: Result, width: int) -> list[Table]:
    emulated, flat_out = result.device["kind"] == "emulated", result.device["step_ms"] == 0
    speed: list[Column] = [
        ("samples/s", rate),
        ("idle\n%", lambda row: "-" if flat_out else number(row.idle_fraction, 100, 1)),
        ("% of\nceiling", lambda row: number(row.ceiling_share, 100, 0)),
        ("p50\nms", lambda row: three_digits(row.step_p50_ms)),
        ("p99\nms", lambda row: three_digits(row.step_p99_ms)),
    ]
    rest: list[Column] = [
        ("first\nstep s", lambda row: number(row.first_step_s, 1, 2)),
        ("peak\nMB", lambda row: number(row.peak_memory_bytes, 1e-6, 0)),
        (
            "input\nscaling" if emulated else "scaling",
            lambda row: "-" if row.gpus == 1 else number(row.scaling_efficiency, 100, 0, "%"),
        ),
        ("check", verdict),
        ("check\nloss", lambda row: number(row.check_loss, 1, 3)),
    ]
    if any(row.handover_ms is not None for row in result.rows):
        rest.insert(0, ("DLPack\nms", lambda row: number(row.handover_ms, 1, 2)))
    parts = [speed + rest] if width >= WIDTH else [speed, rest]
    return [of_rows(result, result.rows, part) for part in parts]


def label(row: Row, rows: Sequence[Row]) -> str:
    if row.pipeline == SYNTHETIC and row.framework:
        return f"{SYNTHETIC} {_SHORT_FRAMEWORKS[row.framework]}"
    # A builder's folder would fold over several lines, so it is left out where that is clear.
    short = _without_folder(row.pipeline)
    if short == row.pipeline:
        return short
    twins = {other.pipeline for other in rows if _without_folder(other.pipeline) == short}
    return short if len(twins) == 1 else row.pipeline


def described_label(row: Row, rows: Sequence[Row]) -> str:
    """With what a stock pipeline is, where its name does not say."""
    stock = re.fullmatch(r"(datasets|queue|synthetic)(_[a-z]+)?(:.*)?", row.pipeline)
    return label(row, rows) + (f" ({_BUILT_ON[stock[1]]})" if stock else "")


def label_with_count(row: Row, rows: Sequence[Row]) -> str:
    several = any(each.gpus > 1 for each in rows)
    return label(row, rows) + (f" on {row.gpus}" if several else "")


@cache
def _without_folder(pipeline: str) -> str:
    return re.sub(r"^.*/(?=[^/]+\.py:)", "", pipeline)


def of_rows(result: Result, rows: Sequence[Row], figures: list[Column]) -> Table:
    count = {"emulated": "emul.\nGPUs", "cuda": "GPUs", "cpu": "CPU\nrepl."}[result.device["kind"]]
    columns: list[Column] = [(count, lambda row: str(row.gpus)), *figures]
    return drawn(rows, columns, lambda row: label(row, result.rows), lambda row: row.gpus)


def drawn(
    rows: Sequence[Row],
    columns: Sequence[Column],
    name_of: Callable[[Row], str],
    section_of: Callable[[Row], object],
) -> Table:
    table = Table(box=box.HORIZONTALS, show_edge=False, padding=0)
    table.add_column("pipeline", overflow="fold")
    for heading, _ in columns:
        table.add_column(heading, justify="right", no_wrap=True)
    for _, group in groupby(rows, key=section_of):
        for row in group:
            style = "dim" if row.pipeline == SYNTHETIC else None
            table.add_row(Text(name_of(row)), *(cell(row) for _, cell in columns), style=style)
        table.add_section()
    return table


def counted(gpus: int, result: Result) -> str:
    """Such as "4 GPUs", beside a heading or a banner that says whether they are emulated."""
    return plural(gpus, "replica" if result.device["kind"] == "cpu" else "GPU")


def rate(row: Row) -> str:
    if not row.samples_per_s:
        return "-"
    mean = number(row.samples_per_s, 1, 0 if row.samples_per_s >= 100 else 1)
    if row.samples_per_s_stdev is None:
        return mean
    spread = 100 * row.samples_per_s_stdev / row.samples_per_s
    return f"{mean} ±{spread:.1f}%" if spread < 9.95 else f"{mean}  ±{spread:.0f}%"


def verdict(row: Row) -> Text:
    if row.status != "ok":
        return Text(row.status, _VERDICT_STYLES[row.status])
    return Text("-" if row.pipeline == SYNTHETIC else "same")
