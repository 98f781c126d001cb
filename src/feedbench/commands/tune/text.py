"""A Tuning as text: what was run, the verdict, and the code to paste."""

import io
from collections.abc import Iterator
from functools import partial

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from feedbench.commands.compare.views.text import banner, system_note
from feedbench.commands.tune import conclusion
from feedbench.commands.tune.result import Stages, Tuning
from feedbench.report.terminal import WIDTH, print_table, print_unwrapped, print_wrapped
from feedbench.units import number, plural, size_text

_VERDICT_WORDS = {"in reach": "fast enough"}
_VERDICT_STYLES = {"fed": "green", "failed": "bold red", "over memory": "yellow"}
_SHORT_KEYWORDS = {
    "DataLoader:num_workers": "workers",
    "prefetch_factor": "prefetch",
    ":persistent_workers=False": "",
    "persistent_workers=True": "persistent",
}


def as_text(tuning: Tuning) -> str:
    text = io.StringIO()
    show(tuning, Console(file=text, width=WIDTH, force_terminal=False, force_jupyter=False))
    return text.getvalue()


def show(tuning: Tuning, console: Console) -> None:
    paragraph = partial(print_wrapped, console)
    paragraph(banner(tuning.device, tuning.machine), "bold")
    for line in setting(tuning):
        paragraph(line)
    if tuning.trials:
        console.print()
        print_table(console, trials_table(tuning), keys=2)
    if notes := list(conclusion.notes(tuning)):
        console.print()
    for note in notes:
        paragraph(f"- {note}", indent="  ")
    if tuning.stages:
        console.print()
        paragraph(f"Each stage with no cache, measured with {tuning.stages.measured_with}:")
        print_table(console, stages_table(tuning.stages))
    console.print()
    for line in conclusion.conclusion(tuning):
        paragraph(line, "bold")
    if tuning.choice:
        console.print()
        print_unwrapped(console, tuning.choice.code)


def setting(tuning: Tuning) -> Iterator[str]:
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


def trials_table(tuning: Tuning) -> Table:
    table = _table("setting", "run", "samples/s", "idle\n%", "cores\nbusy", "peak\nMB", "verdict")
    for trial in tuning.trials:
        verdict = _VERDICT_WORDS.get(trial.verdict, trial.verdict)
        table.add_row(
            Text(short_label(trial.pipeline)),
            {"confirmation": "again"}.get(trial.kind, trial.kind),
            number(trial.samples_per_s, 1, 0),
            number(trial.idle_fraction, 100, 1),
            number(trial.cores_busy, 1, 1),
            number(trial.peak_memory_bytes, 1e-6, 0),
            Text(verdict, _VERDICT_STYLES.get(verdict, "")),
            style="dim" if trial.kind == "probe" else None,
        )
    return table


def stages_table(stages: Stages) -> Table:
    table, whole = _table("stage", "ms a sample", "share"), sum(stages.ms_per_sample.values())
    decimals = 3 if whole >= 0.1 else 5
    for stage, cost in stages.ms_per_sample.items():
        table.add_row(stage, number(cost, 1, decimals), f"{cost / whole:.0%}")
    return table


def _table(first: str, *others: str) -> Table:
    table = Table(box=box.HORIZONTALS, show_edge=False, padding=(0, 0, 0, 1), pad_edge=False)
    table.add_column(first, overflow="fold")
    for heading in others:
        table.add_column(heading, justify="right", no_wrap=True)
    return table


def short_label(label: str) -> str:
    """A DataLoader's keywords would fold over two lines."""
    if not label.startswith("DataLoader:"):
        return label
    for long, short in _SHORT_KEYWORDS.items():
        label = label.replace(long, short)
    return label
