"""Makes the Page of a `ceiling` run: its steps, first steps, layers and convolutions."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from feedbench.commands.ceiling import convolution_tables
from feedbench.commands.ceiling.result import CeilingResult
from feedbench.commands.ceiling.rows import CeilingRow, LayerTime
from feedbench.report import about, charts
from feedbench.report.page import Block, Findings, Page, Paragraph, Record, Section, plain_keys
from feedbench.report.table import Column, Table, Tone
from feedbench.units import number, three_digits

_LAYERS_SHOWN = 5
_CACHED = (
    "it found compiled kernels in the cache, which shortened its first step. To time a cold one, "
    "delete `kernels` in feedbench's home"
)
_COLOURS = {
    "build": charts.GREY,
    "compile, autotune": charts.ORANGE,
    "input": charts.RED,
    "step": charts.BLUE,
}


def _part(name: str) -> Callable[[CeilingRow], str]:
    return lambda row: number(getattr(row.first_step, name), 1, 3)


_STEP: list[Column[CeilingRow]] = [
    ("total\nms", lambda row: three_digits(row.total_ms) if row.status == "ok" else row.status),
    ("forward\nms", lambda row: three_digits(row.forward_ms)),
    ("backward\nms", lambda row: three_digits(row.backward_ms)),
    ("samples\n/s", lambda row: three_digits(row.samples_per_s)),
    ("extra\nMB", lambda row: number(row.extra_memory_bytes, 1e-6, 0)),
]
_FIRST_STEP: list[Column[CeilingRow]] = [
    ("build", _part("build_s")),
    ("compile,\nautotune", _part("compile_s")),
    ("input", _part("input_s")),
    ("step", _part("step_s")),
    ("total", _part("total_s")),
]


def page(result: CeilingResult, brief: bool) -> Page:
    measured = [row for row in result.rows if row.status == "ok"]
    workloads = ",".join(dict.fromkeys(row.workload for row in result.rows))
    devices = dict.fromkeys(map(_device, measured))
    firsts = _table([row for row in measured if row.first_step], _FIRST_STEP)
    rebuilt = ["ceiling", "--workload", workloads]
    return Page(
        f"feedbench ceiling: {workloads}",
        result.conclusion.splitlines(),
        [
            Section("Throughput", [*_charts(measured), _table(result.rows, _STEP)], is_key=True),
            Section("The first step, in seconds", [firsts], in_terminal="titled"),
            Section("Slowest layers", list(_layers(measured))),
            Section("Convolutions", list(convolution_tables.blocks(measured))),
        ],
        setting=["The model alone, on a batch that is already in place.", *devices],
        findings=Findings([(result.rows[each.row].label, each) for each in result.findings]),
        notes=[*_notes(result), *result.warnings],
        about=about.section(result.machine, result.command_line, rebuilt, result.created),
        records=[_record(row) for row in result.rows],
    )


def _device(row: CeilingRow) -> str:
    really = " This is the CPU itself, not a GPU." if row.opencl_type == "cpu" else ""
    return f"{row.device}: {row.device_name}.{really}"


def _table(rows: Sequence[CeilingRow], figures: Sequence[Column[CeilingRow]]) -> Table:
    names: list[Column[CeilingRow]] = [
        ("model", lambda row: row.workload),
        ("framework", lambda row: "tf" if row.framework == "tensorflow" else row.framework),
        ("device", lambda row: row.device),
    ]
    if any(row.switches for row in rows):
        names.append(("switches", lambda row: ", ".join(row.switches)))
    figures = [("batch", lambda row: f"{row.batch_size:,}"), *figures]
    tones: dict[str, Tone] = {"ok": "", "failed": "bad", "skipped": "doubtful"}
    return Table.of(rows, names, figures, keys=len(names) + 1, tone=lambda row: tones[row.status])


def _layers(rows: Sequence[CeilingRow]) -> Iterator[Block]:
    """Yields the slowest layers of each model on each device, at its largest batch."""
    groups = defaultdict(list)
    for row in rows:
        if row.layers:
            groups[row.workload, row.framework, row.device].append(row)
    for row in (max(group, key=lambda row: row.batch_size) for group in groups.values()):
        yield Paragraph(f"Slowest layers of {row.label}, each timed alone:")
        yield _layers_table(row.layers)


def _layers_table(layers: Sequence[LayerTime]) -> Table:
    whole = sum(each.ms for each in layers)
    figures: list[Column[LayerTime]] = [
        ("count", lambda each: str(each.count)),
        ("ms", lambda each: three_digits(each.ms)),
        ("share", lambda each: f"{each.ms / whole:.0%}"),
    ]
    return Table.of(layers[:_LAYERS_SHOWN], [("layer", lambda each: each.layer)], figures)


def _notes(result: CeilingResult) -> Iterator[str]:
    """Yields each note once, with the rows that it is about."""
    labels = defaultdict(list)
    for row in result.rows:
        notes = [*(f"{row.status}: {reason}" for reason in row.reasons), *row.notes]
        if row.kernels and row.kernels.cached:
            notes.append(_CACHED)
        for note in notes:
            labels[note.rstrip(".")].append(row.label)
    for note, rows in labels.items():
        others = f" (and {len(rows) - 1} more)" if rows[1:] else ""
        yield f"{rows[0]}{others}: {note}{'' if note.endswith('?') else '.'}"
    on_cpu = [row for row in result.rows if (row.status, row.device) == ("ok", "cpu")]
    if on_cpu and all(row.extra_memory_bytes is None for row in on_cpu):
        yield "Without Linux's counters, extra memory on a CPU is not measured."


def _charts(rows: Sequence[CeilingRow]) -> Iterator[Block]:
    def bar(row: CeilingRow) -> charts.Bar:
        rates = [1000 * row.batch_size / ms for ms in row.rounds_ms]
        error = statistics.stdev(rates) if len(rates) > 1 else None
        return charts.Bar(row.label, row.samples_per_s or 0, three_digits(row.samples_per_s), error)

    if rows:
        caption = "Error bars are one standard deviation of the rounds."
        yield charts.bars("The model alone", [bar(row) for row in rows], "samples/s", caption)
    if firsts := [
        (row.label, [first.build_s, first.compile_s, first.input_s or 0, first.step_s])
        for row in rows
        if (first := row.first_step)
    ]:
        yield charts.stacked_bars("The first step", firsts, _COLOURS, "seconds")


def _record(row: CeilingRow) -> Record:
    first = row.first_step and vars(row.first_step)
    joined = {"reasons": "; ".join(row.reasons), "notes": "; ".join(row.notes)}
    kernels = row.kernels and vars(row.kernels)
    return plain_keys(vars(row) | {"first_step": first, "kernels": kernels} | joined)
