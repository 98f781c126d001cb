"""A comparison's notes and findings, each said once for all the rows that it is about."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from feedbench.commands.compare import labels
from feedbench.commands.compare.result import CANNOT_WIN, Result, Row
from feedbench.report.finding import Finding
from feedbench.report.page import Findings
from feedbench.units import plural


def faults(row: Row) -> Iterator[str]:
    """Yields why a row is not ok, or cannot win."""
    yield from (f"{row.status}: {reason}" for reason in row.reasons)
    yield from (note for note in row.notes if note.startswith(CANNOT_WIN))


def remarks(row: Row) -> Iterator[str]:
    """Yields a row's other notes, which a short report may leave out."""
    if row.nvml and not row.kernels:
        yield f"its idle time is by {row.idle_method}, so it is lower than kernels would show"
    for rank, gpu in enumerate(row.nvml):
        if gpu["throttled_by"]:
            yield f"GPU {rank} was throttled by {', '.join(gpu['throttled_by'])}"
        if others := gpu["other_processes"]:
            yield f"GPU {rank} also ran {plural(others, 'other program')}, which slows its steps"
    yield from (note for note in row.notes if not note.startswith(CANNOT_WIN))


def of_rows(result: Result, *kinds: Callable[[Row], Iterator[str]]) -> Iterator[str]:
    """Yields each note of these kinds once, with the rows that it is about."""
    rows_by_note: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for row in result.rows:
        for note in (note for kind in kinds for note in kind(row)):
            rows_by_note[note][labels.label(row, result.rows)].append(row.gpus)
    every_count = {row.gpus for row in result.rows}
    for note, rows in rows_by_note.items():
        names = [
            name if set(counts) == every_count else f"{name} on {', '.join(map(str, counts))}"
            for name, counts in rows.items()
        ]
        yield f"{', '.join(names)}: {note}"


def findings(result: Result, *, brief: bool) -> Findings:
    """Returns each pipeline's findings on the most GPUs at which it has them.

    `brief` ones leave out the evidence that the table and the notes hold, and so join up.
    """
    names = {row.pipeline: labels.label(row, result.rows) for row in result.rows}
    alike = defaultdict(list)
    for each in {(each.pipeline, each.code): each for each in result.findings}.values():
        has_own = each.code.startswith(("cache-", "memory-", "straggler", "read-"))
        evidence = each.evidence if has_own or not brief else ""
        alike[each.code, evidence, each.fix, each.gpus].append(names[each.pipeline])
    named = []
    for (code, evidence, fix, gpus), pipelines in alike.items():
        where = f" on {labels.counted(gpus, result)}" if result.rows[-1].gpus > 1 else ""
        named.append((", ".join(pipelines) + where, Finding(code, evidence, fix)))
    return Findings(named)
