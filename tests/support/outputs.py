"""Reads what a command gave."""

import io

from paths import RESULTS
from rich.console import Console

from feedbench.report import terminal

SCHEMA_1 = RESULTS / "schema-1.json"


def shown(result, width=100, encoding="utf-8", verbose=False, **options):
    """Returns what a terminal of that width and encoding shows of a result."""
    stream = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
    terminal.show(result.page(brief=not verbose, **options), Console(file=stream, width=width))
    return stream.buffer.getvalue().decode(encoding)


def row_of(result, name, gpus):
    return next(r for r in result.rows if r.pipeline.endswith(f":{name}") and r.gpus == gpus)
