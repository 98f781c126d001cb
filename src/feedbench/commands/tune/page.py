"""Makes the Page of a `tune` run: the trials, the verdict, and the code to paste."""

from collections.abc import Iterator

from feedbench.commands.compare.views.setting import banner, system_note
from feedbench.commands.tune import rules
from feedbench.commands.tune.result import Trial, Tuning
from feedbench.report import about, charts
from feedbench.report.page import Block, Code, Page, Paragraph, Section, plain_keys
from feedbench.report.table import Cell, Column, Table
from feedbench.units import number, plural, size_text

_VERDICTS: dict[str, Cell] = {
    "in reach": Cell("fast enough"),
    "fed": Cell("fed", "good"),
    "failed": Cell("failed", "bad"),
    "over memory": Cell("over memory", "doubtful"),
}
_SHORT_KEYWORDS = {
    "fb.DataLoader": "fb",
    "num_workers": "workers",
    "prefetch_factor": "prefetch",
    ":persistent_workers=False": "",
    "persistent_workers=True": "persistent",
    "cache=True": "cache",
}


def page(tuning: Tuning, brief: bool) -> Page:
    workload, *method = _setting(tuning)
    code = Code(tuning.choice.code if tuning.choice else "")
    common = {
        "workload": tuning.workload["name"],
        "device": tuning.device["kind"],
        "gpus": tuning.gpus,
        "emulated_step_ms": tuning.device["step_ms"],
        "step_origin": tuning.device["step_origin"],
    }
    return Page(
        f"feedbench tune: {tuning.workload['name']}",
        list(rules.conclusion(tuning)),
        [
            Section("Code to paste", [code], is_key=True, in_terminal="last"),
            Section("Trials", [*_trials_chart(tuning), _trials_table(tuning)], is_key=True),
            Section("Stages", list(_stages(tuning))),
        ],
        caution=banner(tuning.device, tuning.machine),
        setting=[workload],
        method=method,
        notes=list(rules.notes(tuning)),
        about=about.section(tuning.machine, tuning.command_line, created=tuning.created),
        records=[plain_keys(vars(trial)) | common for trial in tuning.trials],
    )


def _setting(tuning: Tuning) -> Iterator[str]:
    work, machine, run = tuning.workload, tuning.machine, tuning.run
    batch = f", batch {work['batch_size']:,} a replica," if work["batch_size"] else ""
    samples = f" ({plural(work['samples'], 'sample')})" if work["samples"] else ""
    yield (
        f"{work['name']}{batch} on {work['data']}{samples}. "
        f"{machine['cpu']}, {plural(machine['usable_cores'], 'usable core')}."
    )
    yield from system_note(machine, "pss")
    budgets = f"Budgets: {run['budget_s']:g} s and {size_text(run['memory_budget_bytes'])}."
    if tuning.device["step_ms"] and (floor := run["floor_idle_fraction"]) is not None:
        yield (
            f"Fed means at most {floor + run['max_idle']:.1%} idle: {run['max_idle']:.1%} above "
            f"the {floor:.1%} of batches that are already in place. {budgets}"
        )
    else:
        yield budgets
    if tuning.trials:
        ran = len({trial.pipeline for trial in tuning.trials if trial.kind != "as given"})
        yield (
            f"It ran {ran} of {plural(run['settings'], 'setting')} in {run['elapsed_s']:.0f} s. "
            "A probe is a few steps flat out. Memory is for the whole source."
        )


def _trials_chart(tuning: Tuning) -> Iterator[Block]:
    def bar(trial: Trial) -> charts.Bar:
        colour = charts.GREEN if trial.verdict == "fed" else charts.BLUE
        return charts.Bar(
            f"{_short_label(trial.pipeline)} ({trial.kind})",
            trial.samples_per_s or 0,
            number(trial.samples_per_s, 1, 0),
            colour=charts.GREY if trial.kind == "probe" else colour,
        )

    if bars := [bar(trial) for trial in tuning.trials if trial.samples_per_s]:
        caption = (
            "Green kept them fed; grey ran flat out. Each ran once, so there are no error bars."
        )
        yield charts.bars("Throughput on emulated GPUs", bars, "samples/s", caption)


def _trials_table(tuning: Tuning) -> Table:
    figures: list[Column[Trial]] = [
        ("run", lambda trial: {"confirmation": "again"}.get(trial.kind, trial.kind)),
        ("samples/s", lambda trial: number(trial.samples_per_s, 1, 0)),
        ("idle\n%", lambda trial: number(trial.idle_fraction, 100, 1)),
        ("cores\nbusy", lambda trial: number(trial.cores_busy, 1, 1)),
        ("peak\nMB", lambda trial: number(trial.peak_memory_bytes, 1e-6, 0)),
        ("verdict", lambda trial: _VERDICTS.get(trial.verdict, trial.verdict)),
    ]
    return Table.of(
        tuning.trials,
        [("setting", lambda trial: _short_label(trial.pipeline))],
        figures,
        keys=2,
        gap=2,
        tone=lambda trial: "minor" if trial.kind == "probe" else "",
    )


def _stages(tuning: Tuning) -> Iterator[Block]:
    if not tuning.stages:
        return
    costs = tuning.stages.ms_per_sample
    whole = sum(costs.values())
    bars = [charts.Bar(name, ms, f"{ms:.3g}") for name, ms in costs.items()]
    figures: list[Column[str]] = [
        ("ms a sample", lambda stage: number(costs[stage], 1, 3 if whole >= 0.1 else 5)),
        ("share", lambda stage: f"{costs[stage] / whole:.0%}"),
    ]
    yield charts.bars("Each stage with no cache", bars, "ms a sample")
    yield Paragraph(f"Each stage with no cache, measured with {tuning.stages.measured_with}:")
    yield Table.of(costs, [("stage", str)], figures, gap=2)


def _short_label(label: str) -> str:
    """Shortens a DataLoader's keywords, which would fold over two lines."""
    if "DataLoader:" not in label:
        return label
    label = label.removeprefix("DataLoader:")
    for long, short in _SHORT_KEYWORDS.items():
        label = label.replace(long, short)
    return label
