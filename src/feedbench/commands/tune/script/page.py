"""Makes the Page of `tune -- COMMAND`: each fix's gain, the verdict, and the edit."""

import shlex
import textwrap
from collections.abc import Iterator
from pathlib import PurePath

from feedbench.commands.tune.script.proposals import NEAR_ENOUGH, WELL_FED
from feedbench.commands.tune.script.result import ScriptTuning, Trial
from feedbench.report import about, charts
from feedbench.report.page import Block, Code, Page, Paragraph, Section, plain_keys
from feedbench.report.table import Cell, Column, Table, Tone
from feedbench.units import number, plural, sentence, three_digits

_TONES: dict[str, Tone] = {"faster": "good", "slower": "doubtful", "failed": "bad"}
_SEEMS_REAL = 1.1
_LONGEST_COMMAND = 200  # since `python -c` may hold a whole script
_PROFILE = "`feedbench profile` says whether it waits for data, and why."
_NOTHING_TIMED = {
    "not-attached": (
        "Nothing was tuned, since no Python process of the command loaded feedbench's probe. "
        "Python must run on this machine, and without -I, -E or -S."
    ),
    "no-loader": (
        "Nothing was tuned, since the script trains on no PyTorch DataLoader that tune can stand "
        f"in for, or on only one batch an epoch. {_PROFILE}"
    ),
    "no-training": (
        "Nothing was tuned, since no DataLoader's batches led to a backward pass of PyTorch. "
        f"{_PROFILE}"
    ),
    "several-machines": (
        "Nothing was tuned, since some ranks run elsewhere and cannot take the same turns. Tune "
        "the script on one machine."
    ),
    "too-short": (
        "Nothing was tuned, since the passes over the loader are too short to time. Tune it on "
        "more data, with 50 batches an epoch or more."
    ),
    "budget": (
        "Nothing was tuned, since the budget ended before a PyTorch DataLoader had fed enough "
        "training steps. If the script has one, give a larger --budget."
    ),
}
_CUT_SHORT = {
    "budget": "The budget ended before all was tried. A larger --budget may find more.",
    "runs": "The script is so short that its runs ended before all was tried. Give it more epochs.",
    "interrupt": "It was interrupted before all was tried. A whole run may find more.",
    "trains-once": (
        "The script did not train when it was run again, as when it resumes from a checkpoint. "
        "Have it start afresh, or train for longer."
    ),
}


def page(tuning: ScriptTuning, brief: bool) -> Page:
    failures = (f"{each.name} failed: {each.failure}" for each in tuning.trials if each.failure)
    return Page(
        f"feedbench tune -- {_command(tuning)}",
        list(_conclusion(tuning)),
        [
            Section("The edit", list(_edit(tuning)), is_key=True, in_terminal="last"),
            Section("Trials", [*_chart(tuning), _table(tuning)], is_key=True),
        ],
        setting=[_setting(tuning)],
        method=list(_method(tuning)),
        notes=[*failures, *tuning.not_tried, *tuning.notes, *tuning.choice.side_effects],
        about=about.section(tuning.machine, tuning.command_line, created=tuning.created),
        records=[_record(trial) for trial in tuning.trials],
    )


def _record(trial: Trial) -> dict[str, object]:
    low, high = trial.interval or (None, None)
    keys = {key: value for key, value in vars(trial).items() if key not in ("settings", "interval")}
    return plain_keys(keys | {"gain_low": low, "gain_high": high})


def _command(tuning: ScriptTuning) -> str:
    return textwrap.shorten(shlex.join(tuning.script), _LONGEST_COMMAND, placeholder=" ...")


def _setting(tuning: ScriptTuning) -> str:
    loader, machine = tuning.loader, tuning.machine
    host = f"{machine['cpu']}, {plural(machine['usable_cores'], 'usable core')}."
    if not loader:
        return f"{_command(tuning)}. {host}"
    ranks = f" in {loader['ranks']} ranks" * (loader["ranks"] > 1)
    device = "the CPU" if loader["device"] == "cpu" else loader["device"]
    return f"{_command(tuning)}, on {device}{ranks}. {host}"


def _method(tuning: ScriptTuning) -> Iterator[str]:
    if loader := tuning.loader:
        maker = f" by {loader['library']}" * bool(loader["library"])
        where = f" at {PurePath(loader['file']).name}:{loader['line']}" if loader["file"] else ""
        workers = plural(loader["settings"]["workers"], "worker")
        yield f"The training loader is made{maker}{where}, with {workers}."
    run = tuning.run
    ran = f"The command ran {plural(run['runs'], 'time')} in {run['elapsed_s']:.0f} s."
    gains = " A gain is the loop's speed over the script's own, with its 90% interval."
    yield ran + gains * bool(tuning.trials)


def _conclusion(tuning: ScriptTuning) -> Iterator[str]:
    stopped_by, choice, ceiling = tuning.run["stopped_by"], tuning.choice, tuning.ceiling
    if failure := tuning.run["failure"]:
        yield f"{sentence(failure)} Read its output in {tuning.run['log']}."
    if tuning.step_s is None:
        if not failure:
            yield _NOTHING_TIMED.get(stopped_by, "Nothing was timed.")
        return
    most = f" With no wait for data it would be {ceiling:.2f} times as fast." if ceiling else ""
    if tuning.interval:
        low, high = tuning.interval
        checked = {
            "runs": "Whole runs of both confirmed it.",
            "turns": "Fresh turns confirmed it.",
        }.get(choice.confirmed_by or "", "It was not confirmed, so it may be less.")
        yield (
            f"With {choice.name}, training is {tuning.gain:.2f} times as fast "
            f"({low:.2f} to {high:.2f}). {checked}{most}"
        )
    elif unclear := _unclear(tuning.trials):
        yield (
            f"Nothing was shown to help. With {unclear.name}, training seemed {unclear.gain:.2f} "
            "times as fast, but its times varied too much to tell. Tune again on a quieter host, "
            f"or with a larger --budget.{most}"
        )
    elif ceiling and ceiling < NEAR_ENOUGH:
        yield f"Nothing helps, since the script hardly waits for data.{most} Keep its loader."
    elif not any(each.settings for each in tuning.trials):
        yield f"No fix was tried.{most}" + f" {_PROFILE}" * (not stopped_by)
    elif stopped_by:
        yield f"Nothing that was tried helps beyond the noise.{most}"
    else:
        way_on = " `feedbench profile` shows where a batch's time goes."
        yield f"Nothing helps: no fix was faster beyond the noise.{most}{way_on}"
    if stopped_by in _CUT_SHORT and not (ceiling and ceiling < WELL_FED * tuning.gain):
        yield _CUT_SHORT[stopped_by]


def _unclear(trials: list[Trial]) -> Trial | None:
    """Returns the fix that seemed to gain most in the last stage, if it seemed to gain much."""
    last = (each for each in trials if each.kind == trials[-1].kind and each.verdict == "tie")
    seeming = (each for each in last if each.kind != "ceiling" and (each.gain or 0) > _SEEMS_REAL)
    return max(seeming, key=lambda each: each.gain or 0, default=None)


def _edit(tuning: ScriptTuning) -> Iterator[Block]:
    if tuning.choice.code and not tuning.choice.folder:
        yield Paragraph("Make this edit by hand:")
    yield Code(tuning.choice.code.replace("\r\n", "\n").rstrip("\n"))
    if (patch := tuning.run["patch"]) and (folder := tuning.choice.folder):
        yield Paragraph("To apply it:")
        yield Code(shlex.join(["patch", "-p1", "-d", folder, "-i", patch]))


def _chart(tuning: ScriptTuning) -> Iterator[Block]:
    def bar(trial: Trial, gain: float) -> charts.Bar:
        colour = charts.GREEN if trial.verdict == "faster" else charts.BLUE
        return charts.Bar(
            trial.name + " (again)" * (trial.kind == "confirmation"),
            gain,
            f"{gain:.2f}",
            colour=charts.GREY if trial.kind == "ceiling" else colour,
            interval=trial.interval,
        )

    if bars := [bar(trial, trial.gain) for trial in tuning.trials if trial.gain]:
        caption = "Green is faster beyond the noise. Grey is the ceiling, with no wait for data."
        yield charts.bars("Each fix's gain", bars, "times the script's own speed", caption)


def _table(tuning: ScriptTuning) -> Table:
    def interval(trial: Trial) -> str:
        return " to ".join(f"{end:.2f}" for end in trial.interval) if trial.interval else "-"

    def verdict(trial: Trial) -> Cell:
        is_fix = trial.kind != "ceiling" and trial.verdict != "as it is"
        return Cell(trial.verdict, _TONES.get(trial.verdict, "")) if is_fix else Cell("")

    figures: list[Column[Trial]] = [
        ("steps", lambda trial: f"{trial.steps:,}"),
        ("ms a\nstep", lambda trial: three_digits(trial.step_s and 1000 * trial.step_s)),
        ("gain", lambda trial: number(trial.gain, 1, 2)),
        ("interval", interval),
        ("verdict", verdict),
    ]
    return Table.of(
        tuning.trials,
        [("fix", lambda trial: trial.name + " (again)" * (trial.kind == "confirmation"))],
        figures,
        gap=2,
        tone=lambda trial: "minor" if trial.kind == "ceiling" else "",
        group=lambda trial: trial.kind == "confirmation",
    )
