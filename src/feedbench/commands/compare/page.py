"""Makes the Page of a comparison, and the summary that a terminal shows unasked."""

from dataclasses import asdict, replace
from itertools import product

from feedbench.commands.compare import labels
from feedbench.commands.compare.result import SYNTHETIC, Result, Row
from feedbench.commands.compare.views import notes, row_charts, setting, tables
from feedbench.report import about, charts, terminal
from feedbench.report.page import Page, Paragraph, Record, Section, plain_keys
from feedbench.units import plural

SUMMARY_LINES = 25
_LEGEND = (
    "% of ceiling is against the synthetic row; p50 and p99 are step times. A check of 'same' "
    "means that the pipeline delivered the reference's ids, values and loss."
)


def page(result: Result, brief: bool) -> Page:
    if brief:
        return _summary(result)
    speeds, scaling = list(row_charts.throughput(result)), list(row_charts.scaling(result))
    timelines, steps = list(row_charts.timelines(result)), list(row_charts.step_times(result))
    cached = [
        (labels.label_with_count(row, result.rows), row.cache_bytes_by_epoch)
        for row in result.rows
        if any(row.cache_bytes_by_epoch)
    ]
    unfinished = "" if result.run["finished"] else " The run did not finish."
    return Page(
        f"feedbench {result.command}: {result.workload['name']}",
        result.conclusion.splitlines(),
        [
            Section("Throughput", [*speeds, tables.rates(result), Paragraph(_LEGEND)], is_key=True),
            Section("Busy and idle", [*timelines, *tables.on_gpus(result)]),
            Section("Step times", steps),
            Section("Scaling", [*scaling, *tables.scaling(result)]),
            Section("Cache growth", [charts.cache_sizes(cached)] if cached else []),
        ],
        caution=setting.banner(result.device, result.machine) + unfinished,
        setting=[setting.workload_line(result)],
        method=[
            *setting.method(result),
            *notes.skipped(result),
            *notes.of_data(result, brief=False),
        ],
        findings=notes.findings(result, brief=False) if speeds or result.findings else None,
        notes=[
            *notes.of_rows(result, notes.faults, notes.remarks),
            *result.warnings,
            *notes.subset_caution(result),
        ],
        about=_about(result),
        records=[_record(row, result) for row in result.rows],
        pictured=[*speeds, *timelines[-1:], *steps[-1:], *scaling],
    )


def _summary(result: Result) -> Page:
    """Returns a page of SUMMARY_LINES at most, unless the faults and the findings need more."""
    needed = [*notes.of_rows(result, notes.faults), *result.warnings, *notes.skipped(result)]
    optional = [*notes.of_data(result, brief=True), *notes.of_rows(result, notes.remarks)]
    optional += [*notes.subset_caution(result), *setting.system_note(result.machine, "disk_reads")]
    line = [setting.workload_line(result, names_cpu=False), *setting.arrangement(result)]
    summary = Page(
        "feedbench compare",
        [],
        [Section("Throughput", [tables.summary(result)])],
        caution=setting.banner(result.device, result.machine),
        setting=[" ".join(line)],
        findings=notes.findings(result, brief=True),
    )
    # Blank lines go first, and then the last of the notes. A narrow terminal is told the same.
    for left_out, is_spaced in product(range(len(optional) + 1), (True, False)):
        more = f" (--verbose has {plural(left_out, 'more note')}.)" if left_out else ""
        shown = [*needed, *optional[: len(optional) - left_out]]
        summary = replace(
            summary, notes=shown, conclusion=[result.conclusion + more], is_spaced=is_spaced
        )
        if terminal.as_text(summary).count("\n") <= SUMMARY_LINES:
            break
    return summary


def _about(result: Result) -> Section:
    section = about.section(result.machine, result.command_line, _rebuilt(result), result.created)
    if not (engine := result.run.get("engine")):
        return section
    launch = Paragraph(f"Start it as {plural(len(result.run['hosts']), 'rank')} under {engine}.")
    return replace(section, blocks=[*section.blocks[:-1], launch, section.blocks[-1]])


def _record(row: Row, result: Result) -> Record:
    step_ms = result.device["step_ms"]
    if step_ms and result.run.get("scaling") == "strong":
        step_ms /= row.gpus
    keys = {
        key: value for key, value in vars(row).items() if key not in ("timeline", "curve", "limit")
    }
    keys |= {"limit": asdict(row.limit)} if row.limit else {}
    return {
        "pipeline": row.pipeline,
        "gpus": row.gpus,
        "workload": result.workload["name"],
        "device": result.device["kind"],
        "emulated_step_ms": step_ms,
        "step_origin": result.device["step_origin"],
        **plain_keys(keys),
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
