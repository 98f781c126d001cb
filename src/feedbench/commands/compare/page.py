"""The Page of a `compare` or `cache` run."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

import rich.table

from feedbench.commands.cache import charts, conclusion
from feedbench.commands.cache import table as cache_table
from feedbench.commands.compare.result import SYNTHETIC, Result, Row
from feedbench.commands.compare.views import charts as row_charts
from feedbench.commands.compare.views import gpu_table, row_table, scaling_table, storage, text
from feedbench.report import about
from feedbench.report import page as document
from feedbench.report.page import Block, Bullets, Page, Paragraph, Section, Table
from feedbench.report.terminal import WIDTH
from feedbench.units import plural

_LEGEND = (
    "% of ceiling is against the synthetic row; p50 and p99 are step times. A check of 'same' "
    "means that the pipeline delivered the reference's ids, values and loss."
)


def page(result: Result) -> Page:
    of_caches = result.command == "cache"
    workload, *method = text.setting(result)
    speeds, growth = list(row_charts.throughput(result)), list(charts.of_result(result))
    timelines, steps = list(row_charts.timelines(result)), list(row_charts.step_times(result))
    scaling = list(row_charts.scaling(result))
    rates = _explained(row_table.tables(result, WIDTH), _LEGEND)
    on_gpus = _explained(gpu_table.tables(result, WIDTH), gpu_table.heading(result))
    losses = _explained(scaling_table.tables(result, WIDTH), scaling_table.heading(result))
    caches = Section("Cache growth", [*growth, *_of_caches(result)], is_key=of_caches)
    notes = [*text.row_notes(result), *result.warnings, *storage.subset_caution(result)]
    ending = about.section(result.machine, result.command_line, _rebuilt(result), result.created)
    if engine := result.run.get("engine"):
        launch = Paragraph(
            f"Start it as {plural(len(result.run['hosts']), 'rank')} under {engine}."
        )
        ending = replace(ending, blocks=[*ending.blocks[:-1], launch, ending.blocks[-1]])
    sections = [
        Section("Throughput", [*speeds, *rates], is_key=not of_caches),
        Section("Busy and idle", [*timelines, *on_gpus]),
        Section("Step times", steps),
        Section("Scaling", [*scaling, *losses]),
        Section(
            "Findings",
            list(_findings(result)) or [Paragraph("None." if speeds else "")],
            is_key=True,
        ),
        Section("Notes", [Bullets(notes)], is_key=True),
        Section("What was run", [Bullets([*method, *storage.lines(result)])]),
        ending,
    ]
    sections.insert(0 if of_caches else 4, caches)
    unfinished = "" if result.run["finished"] else " The run did not finish."
    return Page(
        f"feedbench {result.command}: {result.workload['name']}",
        result.conclusion.splitlines(),
        sections,
        caution=text.banner(result.device, result.machine) + unfinished,
        setting=workload,
        records=[_record(row, result) for row in result.rows],
        pictured=growth if of_caches else [*speeds, *timelines[-1:], *steps[-1:], *scaling],
    )


def _of_caches(result: Result) -> Iterator[Block]:
    if result.command == "cache":
        yield Table.of(cache_table.by_epoch(result))
    if result.prediction:
        yield Paragraph(conclusion.prediction(result.prediction))


def _explained(tables: Iterable[rich.table.Table], legend: str) -> Iterator[Block]:
    for part in tables:
        yield from (Table.of(part), Paragraph(legend))


def _findings(result: Result) -> Iterator[document.Finding]:
    """Each fix once, with the evidence from the most GPUs at which each pipeline needs it."""
    rows = {(row.pipeline, row.gpus): row for row in result.rows}
    evidence = defaultdict(list)
    for found in {(each.pipeline, each.code): each for each in result.findings}.values():
        name = row_table.label_with_count(rows[found.pipeline, found.gpus], result.rows)
        evidence[found.code, found.fix].append(f"{name}: {found.evidence}.")
    for (code, fix), each in evidence.items():
        yield document.Finding(code, " ".join(each), fix)


def _record(row: Row, result: Result) -> document.Record:
    step_ms = result.device["step_ms"]
    if step_ms and result.run.get("scaling") == "strong":
        step_ms /= row.gpus
    keys = {key: value for key, value in vars(row).items() if key not in ("timeline", "curve")}
    return {
        "pipeline": row.pipeline,
        "gpus": row.gpus,
        "workload": result.workload["name"],
        "device": result.device["kind"],
        "emulated_step_ms": step_ms,
        "step_origin": result.device["step_origin"],
        **document.plain_keys(keys),
        "repeats": len(row.repeats),
        "reasons": "; ".join(row.reasons),
        "notes": "; ".join(row.notes),
        **{f"cache_bytes_epoch_{n}": size for n, size in enumerate(row.cache_bytes_by_epoch, 1)},
    }


def _rebuilt(result: Result) -> list[object]:
    device, run = result.device, result.run
    names = dict.fromkeys(row.pipeline for row in result.rows if row.pipeline != SYNTHETIC)
    batch = "--global-batch" if run.get("scaling") == "strong" else "--batch-size"
    options = {
        "--pipelines": ",".join(names),
        "--gpus": ",".join(map(str, sorted({row.gpus for row in result.rows}))),
        batch: result.workload["batch_size"],
        "--device": device["kind"],
        "--step-ms": device["step_ms"],
        "--in-flight": device["in_flight"] if device["in_flight"] > 1 else None,
        "--framework": run.get("framework"),
    }
    given = [word for pair in options.items() if pair[1] is not None for word in pair]
    switches = [f"--{name}" for name in ("cold", "xla") if run.get(name)]
    return [result.command, *about.workload_options(result.workload), *given, *switches]
