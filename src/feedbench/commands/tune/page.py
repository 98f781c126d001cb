"""The Page of a `tune` run."""

from collections.abc import Iterator

from feedbench.commands.compare.views import text
from feedbench.commands.tune import conclusion
from feedbench.commands.tune import text as tune_terminal
from feedbench.commands.tune.result import Trial, Tuning
from feedbench.report import about, charts
from feedbench.report import page as document
from feedbench.report.page import Block, Bullets, Code, Page, Paragraph, Section, Table
from feedbench.units import number


def page(tuning: Tuning) -> Page:
    workload, *method = tune_terminal.setting(tuning)
    common = {
        "workload": tuning.workload["name"],
        "device": tuning.device["kind"],
        "gpus": tuning.gpus,
        "emulated_step_ms": tuning.device["step_ms"],
        "step_origin": tuning.device["step_origin"],
    }
    return Page(
        f"feedbench tune: {tuning.workload['name']}",
        list(conclusion.conclusion(tuning)),
        [
            Section("Code to paste", [Code(tuning.choice.code)] if tuning.choice else [], True),
            Section("Trials", [*_trials(tuning), Paragraph(" ".join(method))], is_key=True),
            Section("Stages", list(_stages(tuning))),
            Section("Notes", [Bullets(list(conclusion.notes(tuning)))], is_key=True),
            about.section(tuning.machine, tuning.command_line, created=tuning.created),
        ],
        caution=text.banner(tuning.device, tuning.machine),
        setting=workload,
        records=[document.plain_keys(vars(trial)) | common for trial in tuning.trials],
    )


def _trials(tuning: Tuning) -> Iterator[Block]:
    def bar(trial: Trial) -> charts.Bar:
        colour = charts.GREEN if trial.verdict == "fed" else charts.BLUE
        return charts.Bar(
            f"{tune_terminal.short_label(trial.pipeline)} ({trial.kind})",
            trial.samples_per_s or 0,
            number(trial.samples_per_s, 1, 0),
            colour=charts.GREY if trial.kind == "probe" else colour,
        )

    if bars := [bar(trial) for trial in tuning.trials if trial.samples_per_s]:
        caption = (
            "Green kept them fed; grey ran flat out. Each ran once, so there are no error bars."
        )
        yield charts.bars("Throughput on emulated GPUs", bars, "samples/s", caption)
    yield Table.of(tune_terminal.trials_table(tuning))


def _stages(tuning: Tuning) -> Iterator[Block]:
    if stages := tuning.stages:
        bars = [charts.Bar(name, ms, f"{ms:.3g}") for name, ms in stages.ms_per_sample.items()]
        yield charts.bars("Each stage with no cache", bars, "ms a sample")
        yield Table.of(tune_terminal.stages_table(stages))
        yield Paragraph(f"Measured with {stages.measured_with}.")
