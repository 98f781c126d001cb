"""A Result as text: what was run, the table, the notes and the conclusion."""

import io
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, product
from typing import Any

from rich.console import Console

from feedbench.commands.cache import conclusion
from feedbench.commands.cache import table as cache_table
from feedbench.commands.compare.conclusion import FRAMEWORK_TITLES
from feedbench.commands.compare.result import CANNOT_WIN, Result, Row
from feedbench.commands.compare.views import (
    gpu_table,
    row_table,
    scaling_table,
    storage,
    summary_table,
)
from feedbench.report.terminal import WIDTH, print_table, print_wrapped
from feedbench.units import plural

SUMMARY_LINES = 25
_MOST_HOSTS_NAMED = 4
_WITHOUT = {
    "pss": "memory is RSS, which counts a shared page in each process and so reads high",
    "disk_reads": "reads from disk are not counted",
    "file_reads": "reads of the source's files are not counted",
}
_HALVES_FIT = 70  # in fewer columns, a table is better divided as it comes than halved first


def as_text(result: Result) -> str:
    return _written(partial(show, result))


def _written(write: Callable[[Console], None]) -> str:
    text = io.StringIO()
    write(Console(file=text, width=WIDTH, force_terminal=False, force_jupyter=False))
    return text.getvalue()


def show(result: Result, console: Console, *, verbose: bool = False) -> None:
    if verbose or result.command == "cache":
        _show_all(result, console)
        return
    optional = [*storage.data_notes(result), *row_notes(result, _remarks_on)]
    optional += [*storage.subset_caution(result), *system_note(result.machine, "disk_reads")]
    # Blank lines go first, and then the last of the notes. A narrow terminal is told the same.
    for shown, is_spaced in product(range(len(optional), -1, -1), (True, False)):
        summary = partial(_show_summary, result, optional, shown, is_spaced)
        if _written(summary).count("\n") <= SUMMARY_LINES:
            break
    summary(console)


def _show_summary(
    result: Result, optional: Sequence[str], shown: int, is_spaced: bool, console: Console
) -> None:
    paragraph = partial(print_wrapped, console)
    space = partial(console.line, int(is_spaced))
    paragraph(banner(result.device, result.machine), "bold")
    paragraph(" ".join([workload_line(result, names_cpu=False), *_arrangement(result)]))
    space()
    print_table(console, summary_table.of_result(result))
    needed = [*_findings(result), *row_notes(result, _faults_of), *result.warnings]
    notes = [*needed, *storage.skipped(result), *optional[:shown]]
    space()
    for note in notes:
        paragraph(f"- {note}", indent="  ")
    if notes:
        space()
    left_out = len(optional) - shown
    more = f" (--verbose has {plural(left_out, 'more note')}.)" if left_out else ""
    paragraph(result.conclusion + more, "bold")


def _show_all(result: Result, console: Console) -> None:
    paragraph = partial(print_wrapped, console)
    paragraph(banner(result.device, result.machine), "bold")
    for line in [*setting(result), *storage.lines(result)]:
        paragraph(line)
    of_caches = result.command == "cache"
    width = console.width if console.width >= _HALVES_FIT else WIDTH
    for part in [cache_table.by_epoch(result)] if of_caches else row_table.tables(result, width):
        console.print()
        print_table(console, part, row_table.KEYS)
    for about in () if of_caches else (gpu_table, scaling_table):
        for number, part in enumerate(about.tables(result, width)):
            if not number:
                console.print()
                paragraph(about.heading(result))
            console.print()
            print_table(console, part, row_table.KEYS)
    if notes := [
        *row_notes(result),
        *_findings(result),
        *result.warnings,
        *storage.subset_caution(result),
    ]:
        console.print()
    for note in notes:
        paragraph(f"- {note}", indent="  ")
    console.print()
    if result.prediction:
        paragraph(conclusion.prediction(result.prediction))
        console.print()
    for line in result.conclusion.splitlines():
        paragraph(line, "bold", indent="  " if of_caches else "")


def banner(device: Mapping[str, Any], machine: Mapping[str, Any]) -> str:
    if device["kind"] == "cpu":
        return "Device: cpu. The real model trains on the cores that the pipeline also needs."
    if device["kind"] == "cuda":
        names = sorted({str(gpu["name"]) for gpu in machine["gpus"]})
        return f"Device: cuda ({', '.join(names)})."
    step = f"a {device['step_ms']:.4g} ms wait ({device['step_origin']})"
    if not device["step_ms"]:
        step = "0 ms, so the pipelines run flat out"
    why = f" {device['fallback']}" if device.get("fallback") else ""
    return f"EMULATED GPUs: no GPU is used. The pipelines are real; each step is {step}.{why}"


def system_note(machine: Mapping[str, Any], *used: str) -> Iterator[str]:
    """For those of the measures in use that the system lacks."""
    if lacking := [_WITHOUT[name] for name in used if name in machine.get("lacks", ())]:
        yield f"Without Linux's counters, {'; '.join(lacking)}."


def workload_line(result: Result, *, names_cpu: bool = True) -> str:
    work, machine = result.workload, result.machine
    sharers = "over all replicas" if result.run.get("scaling") == "strong" else "per replica"
    cpu = f"{machine['cpu']}, " if names_cpu else ""
    return (
        f"{work['name']}, batch {work['batch_size']:,} {sharers}, on {work['data']} "
        f"({plural(work['samples'], 'sample')}). "
        f"{cpu}{plural(machine['usable_cores'], 'usable core')}."
    )


def setting(result: Result) -> Iterator[str]:
    yield workload_line(result)
    yield from _arrangement(result)
    of_caches = result.command == "cache"
    yield from system_note(result.machine, "pss", "file_reads" if of_caches else "disk_reads")
    for epoch in result.epochs:
        extent = {"whole": "", "tiled": " (the data, repeated)", "subset": " (a subset)"}
        timed = epoch["timed_epochs"]
        runs = f"runs {timed + 1} epochs" if of_caches else f"times {timed} or more such epochs"
        yield (
            f"With {plural(epoch['gpus'], row_table.UNITS[result.device['kind']])}, an epoch is "
            f"{plural(epoch['samples'], 'sample')}{extent[epoch['extent']]} in "
            f"{plural(epoch['steps'], 'step')}. Each row {runs}."
        )
    if any(row.pipeline.startswith("datasets") for row in result.rows):
        yield "The datasets pipelines are tf.data."
    methods = sorted({row.idle_method for row in result.rows if row.idle_method})
    if repeats := max((len(row.repeats) for row in result.rows), default=0):
        spread = "; times are their means" if of_caches else "; ± is their standard deviation"
        found = [
            row.pipeline for row in result.rows if row.cache and row.cache["started"] == "found"
        ]
        but = f" but {', '.join(dict.fromkeys(found))}" if found else ""
        start = f", with every cache{but} empty at the start"
        ahead = f" Steps in flight: {n}." if (n := result.device["in_flight"]) > 1 else ""
        has_caches = any(row.cache or any(row.cache_bytes_by_epoch) for row in result.rows)
        yield (
            f"{plural(repeats, 'repeat')}{start if has_caches else ''}"
            f"{spread if repeats > 1 else ''}. Idle method: {', '.join(methods)}.{ahead}"
        )


def _arrangement(result: Result) -> Iterator[str]:
    run = result.run
    if engine := run.get("engine"):
        hosts = list(dict.fromkeys(run["hosts"]))
        named = ", ".join(hosts) if len(hosts) <= _MOST_HOSTS_NAMED else plural(len(hosts), "host")
        yield f"{plural(len(run['hosts']), 'rank')} under {engine}, on {named}."
    elif framework := run.get("framework"):
        yield f"Every pipeline feeds {FRAMEWORK_TITLES[framework]}'s model."
    if run.get("xla") and result.device["kind"] != "emulated":
        yield "TensorFlow's step is compiled with XLA."
    if any(row.handover_ms is not None for row in result.rows):
        yield "The other framework's batches cross through DLPack, which counts as input time."
    for name, python in run.get("pythons", {}).items():
        yield f"{FRAMEWORK_TITLES[name]} {python['versions'][name] or ''} runs in {python['path']}."
    if run.get("scaling") == "strong" and result.device["step_ms"]:
        yield "That step is for one GPU. On N, it is assumed to be N times as short."


def _faults_of(row: Row) -> Iterator[str]:
    yield from (f"{row.status}: {reason}" for reason in row.reasons)
    yield from (note for note in row.notes if note.startswith(CANNOT_WIN))


def _remarks_on(row: Row) -> Iterator[str]:
    yield from gpu_table.notes(row)
    yield from (note for note in row.notes if not note.startswith(CANNOT_WIN))


def _notes_of(row: Row) -> Iterator[str]:
    return chain(_faults_of(row), _remarks_on(row))


def row_notes(result: Result, of_row: Callable[[Row], Iterator[str]] = _notes_of) -> Iterator[str]:
    """Each note once, with the rows that it is about."""
    rows_by_note: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for row in result.rows:
        for note in of_row(row):
            rows_by_note[note][row_table.label(row, result.rows)].append(row.gpus)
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
    labels = {row.pipeline: row_table.label(row, result.rows) for row in result.rows}
    names_by_fix = defaultdict(list)
    for finding in latest.values():
        # The table and the notes hold the evidence for the others.
        own_evidence = finding.code.startswith(("cache-", "memory-", "straggler", "read-"))
        what = f"{finding.code}: {finding.evidence}" if own_evidence else finding.code
        names_by_fix[what, finding.gpus, finding.fix].append(labels[finding.pipeline])
    for (what, gpus, fix), names in names_by_fix.items():
        where = f" on {row_table.counted(gpus, result)}" if result.rows[-1].gpus > 1 else ""
        yield f"{', '.join(names)}{where}: {what}. {fix}"
