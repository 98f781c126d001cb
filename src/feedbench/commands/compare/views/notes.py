"""Writes a comparison's notes and findings, and says where its data was read from."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import groupby

from feedbench.commands.compare import labels
from feedbench.commands.compare.labels import label_with_count
from feedbench.commands.compare.result import CANNOT_WIN, SYNTHETIC, Result, Row, Storage
from feedbench.report.finding import Finding
from feedbench.report.page import Findings
from feedbench.units import plural, rough_time_text, size_text, time_text

# Under these, the reads of a warm run are as likely to be a library's own pages.
_NOTABLE_SHARE, _NOTABLE_BYTES = 0.02, 2_000_000
_MOST_NAMED = 3
# The findings whose evidence is in the table or the notes already.
_EVIDENT = ("input-bound", "duplicate-samples", "frozen-order", "frozen-augmentation")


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
        evidence = "" if brief and each.code in _EVIDENT else each.evidence
        alike[each.code, evidence, each.fix, each.gpus].append(names[each.pipeline])
    named = []
    for (code, evidence, fix, gpus), pipelines in alike.items():
        where = f" on {labels.counted(gpus, result)}" if result.rows[-1].gpus > 1 else ""
        named.append((", ".join(pipelines) + where, Finding(code, evidence, fix)))
    return Findings(named)


def of_data(result: Result, *, brief: bool) -> Iterator[str]:
    """Yields the notes on the data. `brief` ones tell of reads only if cold or from the disk."""
    yield from result.workload.get("notes", [])
    if (reads := _reads(result)) and (not brief or result.run["cold"] or _from_disk(result)):
        yield reads
    if result.storage and not brief:
        yield of_storage(result.storage)


def of_storage(storage: Storage) -> str:
    said = f"The storage answers a tiny request in {time_text(storage.latency_ms / 1000)}."
    for by_block, readings in groupby(storage.readings, lambda each: each.by_block):
        rates = ", ".join(f"{each.samples_per_s:,.0f} with {each.in_flight}" for each in readings)
        what = "blocks" if by_block else "single samples"
        said += f" Samples/s of reading {what} alone, by requests in flight: {rates}."
    return said


def skipped(result: Result) -> Iterator[str]:
    work = result.workload
    if bad := work.get("skipped"):
        named = "; ".join(f"{each['where']} ({each['cause']})" for each in bad[:_MOST_NAMED])
        more = "; and more" if work["skipped_samples"] > _MOST_NAMED else ""
        count = plural(work["skipped_samples"], "bad sample")
        if checked := work["skipped_of_checked"]:
            count += f", found in the {checked:,} that this run read, so there may be more"
        yield f"Every pipeline skips {count}: {named}{more}."


def subset_caution(result: Result) -> Iterator[str]:
    work = result.workload
    subsets = [epoch["samples"] for epoch in result.epochs if epoch["extent"] == "subset"]
    if not subsets or "stored_bytes" not in work:
        return
    unseen = ["rare slow or bad samples", "caches and shuffles at full size"]
    memory = result.machine["memory_bytes"]
    if work.get("remote"):
        unseen.insert(0, "the storage's speed on data that it has not just served")
    elif work["stored_bytes"] > memory and not result.run["cold"]:
        unseen.insert(
            0,
            f"the disk (the source is about {size_text(work['stored_bytes'])} and memory "
            f"{size_text(memory)}, so use --cold)",
        )
    rates = [row.samples_per_s for row in result.rows if _is_timed(row) and row.samples_per_s]
    times = dict.fromkeys(
        rough_time_text(work["samples"] / pick(rates)) for pick in (max, min) if rates
    )
    whole = f" At these rates a whole one takes {' to '.join(times)}." if times else ""
    share = f"{min(99, 100 * min(subsets) / work['samples']):.2g}%"
    spread = "in runs from across its shards" if work.get("in_blocks") else "evenly spread"
    yield (
        f"To fit the budget, an epoch is {share} of the source, {spread}."
        f"{whole} A subset cannot show {', '.join(unseen[:-1])}, or {unseen[-1]}."
    )


def _reads(result: Result) -> str | None:
    rows = [row for row in result.rows if _is_timed(row) and row.disk_read_bytes is not None]
    if not rows:
        return None
    cold, on_disk = result.run["cold"], not result.workload["held_in_memory"]
    is_remote = result.workload.get("remote")
    if from_disk := _from_disk(result):
        each = ", ".join(
            f"{label_with_count(row, result.rows)} {size_text(row.disk_read_bytes or 0)} "
            f"({row.disk_read_share:.0%})"
            for row in from_disk
        )
        rest = " The other rows read from memory." if len(from_disk) < len(rows) else ""
        rest = "" if is_remote else rest
        held = "" if on_disk else " The source is small, so every row holds it in memory."
        return (
            f"{'Cold. ' if cold else ''}Read from disk while timed, and as a share of the samples' "
            f"stored size: {each}.{rest}{held}"
        )
    if is_remote:
        return "Each row with no cache read from the storage in every epoch."
    if result.workload["held_in_memory"] is None:
        return "No row read from disk while timed."
    if not on_disk:
        return "No row read from disk while timed: each holds the source in memory."
    if cold:
        return (
            "Warning: --cold, but no reads from disk were counted. This file system keeps its "
            "files in memory, or does not report reads."
        )
    return "No row read from disk while timed: the data was in the page cache. See --cold."


def _from_disk(result: Result) -> list[Row]:
    return [
        row
        for row in result.rows
        if _is_timed(row)
        and (row.disk_read_share or 0) >= _NOTABLE_SHARE
        and (result.run["cold"] or (row.disk_read_bytes or 0) >= _NOTABLE_BYTES)
    ]


def _is_timed(row: Row) -> bool:
    return bool(row.repeats) and row.pipeline != SYNTHETIC
