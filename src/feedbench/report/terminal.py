"""A Result as text: what was run, the table, the notes and the conclusion."""

import io
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from rich.console import Console
from rich.text import Text

from feedbench.errors import plural
from feedbench.report import table
from feedbench.report.result import Result


def as_text(result: Result) -> str:
    text = io.StringIO()
    show(result, Console(file=text, width=table.WIDTH, force_terminal=False, force_jupyter=False))
    return text.getvalue()


def show(result: Result, console: Console) -> None:
    def paragraph(text: str, style: str = "", indent: str = "") -> None:
        wrapped = textwrap.fill(
            text, console.width, subsequent_indent=indent, break_on_hyphens=False
        )
        console.print(Text(wrapped, style), soft_wrap=True)

    paragraph(banner(result.device, result.machine), "bold")
    for line in _setting(result):
        paragraph(line)
    for part in table.tables(result, console.width):
        console.print()
        console.print(part)
    if notes := [*_row_notes(result), *_findings(result), *result.warnings]:
        console.print()
    for note in notes:
        paragraph(f"- {note}", indent="  ")
    console.print()
    paragraph(result.conclusion, "bold")


def banner(device: Mapping[str, Any], machine: Mapping[str, Any]) -> str:
    if device["kind"] == "cpu":
        return "Device: cpu. The real model trains on the cores that the pipeline also needs."
    if device["kind"] == "cuda":
        names = sorted({str(gpu["name"]) for gpu in machine["gpus"]})
        return f"Device: cuda ({', '.join(names)})."
    step = f"a {device['step_ms']:.4g} ms wait ({device['step_origin']})"
    if not device["step_ms"]:
        step = "0 ms, so the pipelines run flat out"
    return f"EMULATED GPUs: no GPU is used. The pipelines are real; each step is {step}."


def _setting(result: Result) -> Iterator[str]:
    work, machine = result.workload, result.machine
    yield (
        f"{work['name']}, batch {work['batch_size']:,} a replica, on {work['data']} "
        f"({plural(work['samples'], 'sample')}). "
        f"{machine['cpu']}, {plural(machine['usable_cores'], 'usable core')}."
    )
    for epoch in result.epochs:
        extent = {"whole": "", "tiled": " (the source, tiled)", "subset": " (a subset)"}
        yield (
            f"On {epoch['gpus']}: {plural(epoch['timed_epochs'], 'timed epoch')} of "
            f"{plural(epoch['samples'], 'sample')}{extent[epoch['extent']]} in "
            f"{plural(epoch['steps'], 'step')}, after one of warm-up."
        )
    methods = sorted({row.idle_method for row in result.rows if row.idle_method})
    if repeats := max((len(row.repeats) for row in result.rows), default=0):
        spread = "; ± is their standard deviation" if repeats > 1 else ""
        ahead = f" Steps in flight: {n}." if (n := result.device["in_flight"]) > 1 else ""
        yield f"{plural(repeats, 'repeat')}{spread}. Idle method: {', '.join(methods)}.{ahead}"


def _row_notes(result: Result) -> Iterator[str]:
    """Each note once, with the rows that it is about."""
    rows_by_note: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for row in result.rows:
        for note in [f"{row.status}: {reason}" for reason in row.reasons] + row.notes:
            rows_by_note[note][table.label(row, result.rows)].append(row.gpus)
    every_count = {row.gpus for row in result.rows}
    for note, rows in rows_by_note.items():
        names = [
            name if set(counts) == every_count else f"{name} on {', '.join(map(str, counts))}"
            for name, counts in rows.items()
        ]
        yield f"{', '.join(names)}: {note}"


def _findings(result: Result) -> Iterator[str]:
    """Each fix once, for the most GPUs at which a pipeline needs it. The JSON has them all."""
    latest = {(finding.pipeline, finding.code): finding for finding in result.findings}
    names_by_fix = defaultdict(list)
    for finding in latest.values():
        names_by_fix[finding.code, finding.gpus, finding.fix].append(finding.pipeline)
    for (code, gpus, fix), names in names_by_fix.items():
        where = f" on {gpus}" if result.rows[-1].gpus > 1 else ""
        yield f"{', '.join(names)}{where}: {code}. {fix}"
