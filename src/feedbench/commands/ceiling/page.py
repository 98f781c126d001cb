"""The Page of a `ceiling` run."""

import statistics
from collections.abc import Iterator, Sequence

from feedbench.commands.ceiling import tables
from feedbench.commands.ceiling.result import CeilingResult, CeilingRow
from feedbench.report import about, charts
from feedbench.report import page as document
from feedbench.report.page import Block, Bullets, Page, Paragraph, Section, Table

_FIRST_STEP = {
    "build": charts.GREY,
    "compile, autotune": charts.ORANGE,
    "input": charts.RED,
    "step": charts.BLUE,
}


def page(result: CeilingResult) -> Page:
    measured = [row for row in result.rows if row.status == "ok"]
    steps = Table.of(tables.of_rows(result.rows, tables.STEP))
    findings = [
        document.Finding(each.code, f"{result.rows[each.row].label}: {each.evidence}.", each.fix)
        for each in result.findings
    ]
    workloads = ",".join(dict.fromkeys(row.workload for row in result.rows))
    devices = dict.fromkeys(f" {row.device}: {row.device_name}." for row in measured)
    rebuilt = ["ceiling", "--workload", workloads]
    return Page(
        f"feedbench ceiling: {workloads}",
        result.conclusion.splitlines(),
        [
            Section("Throughput", [*_charts(measured), steps], is_key=True),
            Section("The first step, in seconds", list(_first_steps(measured))),
            Section("Slowest layers", list(_layers(measured))),
            Section("Findings", findings or [Paragraph("None.")], is_key=True),
            Section("Notes", [Bullets([*tables.row_notes(result), *result.warnings])], True),
            about.section(result.machine, result.command_line, rebuilt, result.created),
        ],
        setting=f"The model alone, on a batch that is already in place.{''.join(devices)}",
        records=[_record(row) for row in result.rows],
    )


def _charts(rows: Sequence[CeilingRow]) -> Iterator[Block]:
    def bar(row: CeilingRow) -> charts.Bar:
        rates = [1000 * row.batch_size / ms for ms in row.rounds_ms]
        error = statistics.stdev(rates) if len(rates) > 1 else None
        return charts.Bar(row.label, row.samples_per_s or 0, tables.rate(row), error)

    if rows:
        caption = "Error bars are one standard deviation of the rounds."
        yield charts.bars("The model alone", [bar(row) for row in rows], "samples/s", caption)
    if firsts := [
        (row.label, [first.build_s, first.compile_s, first.input_s or 0, first.step_s])
        for row in rows
        if (first := row.first_step)
    ]:
        yield charts.stacked_bars("The first step", firsts, _FIRST_STEP, "seconds")


def _first_steps(rows: Sequence[CeilingRow]) -> Iterator[Block]:
    if rows:
        yield Table.of(tables.of_rows(rows, tables.FIRST_STEP))


def _layers(rows: Sequence[CeilingRow]) -> Iterator[Block]:
    for row in tables.largest_batches([row for row in rows if row.layers]):
        yield Paragraph(f"Of {row.label}, each timed alone:")
        yield Table.of(tables.layers_table(row))


def _record(row: CeilingRow) -> document.Record:
    first = row.first_step and vars(row.first_step)
    joined = {"reasons": "; ".join(row.reasons), "notes": "; ".join(row.notes)}
    return document.plain_keys(vars(row) | {"first_step": first} | joined)
