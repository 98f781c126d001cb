"""Names rows and their replicas for tables and sentences."""

import re
from collections.abc import Sequence
from functools import cache

from feedbench.commands.compare.result import SYNTHETIC, Result, Row
from feedbench.names import BORROWED_DECODER
from feedbench.units import plural

UNITS = {"emulated": "emulated GPU", "cuda": "GPU", "cpu": "CPU replica"}
_BUILT_ON = {"datasets": "tf.data", "queue": "FIFOQueue", SYNTHETIC: "ceiling"}
_SHORT_FRAMEWORKS = {"tensorflow": "tf", "torch": "torch"}


def label(row: Row, rows: Sequence[Row]) -> str:
    """Returns a row's shortest name that tells it from the other rows."""
    if row.pipeline == SYNTHETIC and row.framework:
        return f"{SYNTHETIC} {_SHORT_FRAMEWORKS[row.framework]}"
    # A builder's folder would fold over several lines, so it is left out where that is clear.
    short = _without_folder(row.pipeline)
    if short == row.pipeline:
        return short
    twins = {other.pipeline for other in rows if _without_folder(other.pipeline) == short}
    return short if len(twins) == 1 else row.pipeline


def described_label(row: Row, rows: Sequence[Row]) -> str:
    """Returns the label, with what a stock pipeline is built on where its name does not say."""
    stock = re.fullmatch(r"(datasets|queue|synthetic)(_[a-z]+)?(:.*)?", row.pipeline)
    return label(row, rows) + (f" ({_BUILT_ON[stock[1]]})" if stock else decoder_mark(row))


def decoder_mark(row: Row) -> str:
    """Returns what must follow the label of a row that would pass for PyTorch's usual input."""
    is_marked = row.pipeline.partition(":")[0] == "dataloader" and BORROWED_DECODER in row.notes
    return " (feedbench decoder)" if is_marked else ""


def label_with_count(row: Row, rows: Sequence[Row]) -> str:
    several = any(each.gpus > 1 for each in rows)
    return label(row, rows) + (f" on {row.gpus}" if several else "")


@cache
def _without_folder(pipeline: str) -> str:
    return re.sub(r"^.*/(?=[^/]+\.py:)", "", pipeline)


def counted(gpus: int, result: Result) -> str:
    """Returns "4 GPUs" or the like, for beside a heading that says whether they are emulated."""
    return plural(gpus, "replica" if result.device["kind"] == "cpu" else "GPU")


def straggling_ranks(row: Row) -> str:
    """Returns the name of a row's stragglers, as in "rank 1 (host)"."""
    assert row.straggler is not None
    slow = [row.replicas[rank] for rank in row.straggler["ranks"]]
    names = [f"{each['rank']} ({each['host']})" if each["host"] else each["rank"] for each in slow]
    return f"{'each of ranks' if names[1:] else 'rank'} {', '.join(map(str, names))}"
