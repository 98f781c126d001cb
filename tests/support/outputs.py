"""Reads what a comparison gave."""

import io

from paths import RESULTS
from rich.console import Console

from feedbench.commands.compare.views import text as terminal

SCHEMA_1 = RESULTS / "schema-1.json"


def shown(result, width=100, **options):
    text = io.StringIO()
    terminal.show(result, Console(file=text, width=width), **options)
    return text.getvalue()


def row_of(result, name, gpus):
    return next(r for r in result.rows if r.pipeline.endswith(f":{name}") and r.gpus == gpus)
