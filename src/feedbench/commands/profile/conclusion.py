"""Words the conclusion of a profile: what was measured, what it means, and what is left open."""

import math
import shlex

from feedbench.commands.profile.records.processes import Process, Run
from feedbench.commands.profile.rules import blame, blind_spots, device, input_bound, registry
from feedbench.commands.profile.rules.outcomes import WRONG_DATA
from feedbench.report import masking
from feedbench.report.finding import Finding
from feedbench.timing.metrics import INPUT_BOUND_FROM
from feedbench.units import plural, time_text

_MUCH = 0.25  # of the loop
_BEYOND_SETTINGS = ("in-loop", "idle-workers")


def of(
    run: Run, findings: list[Finding], failed_with: int | None, script: list[str] | None = None
) -> str:
    """Returns the conclusion, given the status of a script that failed, and its command."""
    codes = list(dict.fromkeys(each.code for each in findings))
    wrong = [code for code in codes if registry.harm_of(code) >= WRONG_DATA]
    others = [code for code in codes if code not in (*wrong, "input-bound")]
    said = [] if run.is_over else ["The script is still running."]
    if failed_with:
        said.append(
            f"The script ended with status {failed_with}, so this covers only what ran before that."
        )
    if wrong:
        said.append(f"The data is not what you meant to train on: {', '.join(wrong)}.")
    if stuck := next(filter(None, (each.stuck for each in run.ranks)), None):
        said.append(
            f"The loop {'was' if run.is_over else 'is'} stuck: for its last "
            f"{time_text(stuck[0])} it waited in {stuck[1]} for a batch that did not come."
        )
    said.append(_of_input(run))
    if others:
        said.append(f"See {', '.join(others)}.")
    if _is_worth_tuning(run, findings):
        command = shlex.join(masking.of_result({"script": script or ["COMMAND"]})["script"])
        said.append(f"To measure what each fix gains, run: feedbench tune -- {command}")
    return " ".join(said)


def _is_worth_tuning(run: Run, findings: list[Finding]) -> bool:
    """Tells whether training waits for a DataLoader, for a cause that its settings may cure."""
    has_loader = any(x.kind == "DataLoader" for each in run.ranks for x in each.training)
    waits = (each for each in findings if each.code in ("input-bound", "worker-restart"))
    return has_loader and any(each.cause not in _BEYOND_SETTINGS for each in waits)


def _of_input(run: Run) -> str:
    process = run.slowest
    if not any(each.is_input_timed for each in run.ranks):
        start = "Input was not measured" if run.attached else "Nothing attached"
        return f"{start}: {blind_spots.why_nothing_was_timed(run)}."
    if process is None or not process.is_long_enough:
        steps = plural(max(each.steps for each in run.ranks), "step")
        return f"The {steps} that could be timed are too few or brief to judge the input by."
    share, are_several = process.input_wait_share, len(run.ranks) > 1
    # Ranks that wait at different steps each hold the others up, so one rank's wait is no bound.
    at_most = "about" if are_several else "at most"
    if share < INPUT_BOUND_FROM:
        return _of_little_wait(process, at_most)
    if evidence := device.hides_the_wait(process):
        return (
            f"The host waits for input {share:.0%} of the time, but the device mostly works "
            f"meanwhile: {evidence}, so a faster loader gains little."
        )
    if later := input_bound.only_fills_a_cache(process):
        return (
            f"The loop waits for input {share:.0%} of the time, mostly in the epoch that fills the "
            f"cache. After it, ending the wait would save {at_most} {_percent(later)}."
        )
    who = f"rank {process.rank}" if are_several else "the loop"
    gain = f"{1 / (1 - share):,.{2 if share < 0.5 else 1 if share < 0.9 else 0}f}"
    return (
        f"Input is the problem: {who} waits for it {share:.0%} of the time. With no wait, the "
        f"loop would run {at_most} {gain} times as fast."
    )


def _of_little_wait(process: Process, at_most: str) -> str:
    share, loop_s = _percent(process.input_wait_share), process.loop_s
    if process.stuck:
        return f"Until then, input took {share} of the loop."
    if not blind_spots.saw_all_input(process):
        return (
            f"The input that could be timed took {share} of the loop, but some of it was not seen, "
            "so input may still be the problem. See what was not checked."
        )
    open_ends = []
    if not process.sees_input:
        open_ends.append("Any input work in the loop itself was not measured.")
    refed_s = sum(each.facts.get("refed_gaps_s", 0) for each in process.loaders)
    if (other_s := process.other_work_s + refed_s) >= INPUT_BOUND_FROM * loop_s:
        open_ends.append(
            f"Another {other_s / loop_s:.0%} is work outside the model"
            f"{blame.of(process.other_work).clause(', in')}. It was not seen to make a batch, but "
            "if it does, that is input too."
        )
    if (rest_s := loop_s - process.input_wait_s - process.step_s) >= _MUCH * loop_s:
        open_ends.append(f"Pauses and work between epochs take {rest_s / loop_s:.0%}.")
    open_ends += filter(None, [blind_spots.after_the_loop(process, least=1)])
    if open_ends:
        return " ".join([f"The input that was measured takes {share} of the loop.", *open_ends])
    return f"Input takes little time: ending the wait would save {at_most} {share} of the loop."


def _percent(share: float) -> str:
    """Returns a share as a percentage, rounded up since it is a bound."""
    return f"{max(1, math.ceil(100 * share))}%"
