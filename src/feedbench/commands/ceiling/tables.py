"""A CeilingResult as text: the steps, the first steps, the slowest layers and the conclusion."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from feedbench.commands.ceiling import crossover, rules
from feedbench.commands.ceiling.result import CeilingResult, CeilingRow
from feedbench.report.terminal import print_table, print_wrapped
from feedbench.units import number, three_digits

_LAYERS_SHOWN = 5
Column = tuple[str, Callable[[CeilingRow], str]]


def show(result: CeilingResult, console: Console) -> None:
    paragraph = partial(print_wrapped, console)
    measured = [row for row in result.rows if row.status == "ok"]
    paragraph("The model alone, on a batch that is already in place.", "bold")
    for device, name in dict.fromkeys((row.device, row.device_name) for row in measured):
        paragraph(f"{device}: {name}.")
    sections = [("", of_rows(result.rows, STEP))]
    if measured:
        sections.append(("The first step, in seconds:", of_rows(measured, FIRST_STEP)))
    for row in largest_batches([row for row in measured if row.layers]):
        sections.append((f"Slowest layers of {row.label}, each timed alone:", layers_table(row)))
    for heading, table in sections:
        console.print()
        if heading:
            paragraph(heading)
        headings = [column.header for column in table.columns]
        print_table(console, table, headings.index("batch") + 1 if "batch" in headings else 1)
    if notes := [*row_notes(result), *_findings(result), *result.warnings]:
        console.print()
    for note in notes:
        paragraph(f"- {note}", indent="  ")
    console.print()
    for line in result.conclusion.splitlines():
        paragraph(line, "bold", indent="  ")


def conclude(rows: Sequence[CeilingRow]) -> str:
    if not (measured := [row for row in rows if row.status == "ok"]):
        return "Nothing was measured."
    lines, verdicts = [], []
    for workload in dict.fromkeys(row.workload for row in measured):
        own = [row for row in measured if row.workload == workload]
        best = max(own, key=lambda row: row.samples_per_s or 0)
        lines.append(f"{best.label}: a pipeline must deliver {rate(best)} samples/s to keep up.")
        for framework in dict.fromkeys(row.framework for row in own):
            firsts = [row for row in own if row.framework == framework]
            # A GPU's first step is the one that people ask about.
            slowest = max(firsts, key=lambda row: (row.on_gpu, _first_step_s(row)))
            verdicts.append(rules.verdict(slowest))
    lines += map(crossover.sentence, crossover.against_cpu(rows))
    if not any(row.on_gpu for row in measured):
        verdicts.append(
            "No GPU was measured. There, a first step also pays for cuDNN's autotuning."
        )
    return "\n".join([*lines, *verdicts])


def _first_step_s(row: CeilingRow) -> float:
    return row.first_step.total_s if row.first_step else 0


def rate(row: CeilingRow) -> str:
    return three_digits(row.samples_per_s)


def _part(name: str) -> Callable[[CeilingRow], str]:
    return lambda row: number(getattr(row.first_step, name), 1, 3)


STEP: list[Column] = [
    ("total\nms", lambda row: three_digits(row.total_ms) if row.status == "ok" else row.status),
    ("forward\nms", lambda row: three_digits(row.forward_ms)),
    ("backward\nms", lambda row: three_digits(row.backward_ms)),
    ("samples\n/s", rate),
    ("extra\nMB", lambda row: number(row.extra_memory_bytes, 1e-6, 0)),
]
FIRST_STEP: list[Column] = [
    *(("build", _part("build_s")), ("compile,\nautotune", _part("compile_s"))),
    *(("input", _part("input_s")), ("step", _part("step_s")), ("total", _part("total_s"))),
]


def of_rows(rows: Sequence[CeilingRow], figures: list[Column]) -> Table:
    names: list[Column] = [
        ("model", lambda row: row.workload),
        ("framework", lambda row: "tf" if row.framework == "tensorflow" else row.framework),
        ("device", lambda row: row.device),
    ]
    if any(row.switches for row in rows):
        names.append(("switches", lambda row: ", ".join(row.switches)))
    figures = [("batch", lambda row: f"{row.batch_size:,}"), *figures]
    table = _empty([name for name, _ in names], [name for name, _ in figures])
    for row in rows:
        style = {"failed": "red", "skipped": "yellow"}.get(row.status)
        table.add_row(*(Text(cell(row)) for _, cell in (*names, *figures)), style=style)
    return table


def layers_table(row: CeilingRow) -> Table:
    table, whole = _empty(["layer"], ["count", "ms", "share"]), sum(each.ms for each in row.layers)
    for each in row.layers[:_LAYERS_SHOWN]:
        table.add_row(
            Text(each.layer), str(each.count), three_digits(each.ms), f"{each.ms / whole:.0%}"
        )
    return table


def _empty(names: list[str], figures: list[str]) -> Table:
    table = Table(box=box.HORIZONTALS, show_edge=False, padding=0)
    for heading in names:
        table.add_column(heading, overflow="fold")
    for heading in figures:
        table.add_column(heading, justify="right", no_wrap=True)
    return table


def largest_batches(rows: Sequence[CeilingRow]) -> Iterator[CeilingRow]:
    groups = defaultdict(list)
    for row in rows:
        groups[row.workload, row.framework, row.device].append(row)
    return (max(group, key=lambda row: row.batch_size) for group in groups.values())


def row_notes(result: CeilingResult) -> Iterator[str]:
    """Each once, with the rows that it is about."""
    labels = defaultdict(list)
    for row in result.rows:
        for note in [*(f"{row.status}: {reason}" for reason in row.reasons), *row.notes]:
            labels[note.rstrip(".")].append(row.label)
    for note, about in labels.items():
        others = f" (and {len(about) - 1} more)" if about[1:] else ""
        yield f"{about[0]}{others}: {note}{'' if note.endswith('?') else '.'}"
    on_cpu = [row for row in result.rows if row.status == "ok" and not row.on_gpu]
    if on_cpu and all(row.extra_memory_bytes is None for row in on_cpu):
        yield "Without Linux's counters, extra memory on a CPU is not measured."


def _findings(result: CeilingResult) -> Iterator[str]:
    for each in result.findings:
        yield f"{result.rows[each.row].label}: {each.code}: {each.evidence}. {each.fix}"
