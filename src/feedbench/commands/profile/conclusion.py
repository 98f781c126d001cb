"""Whether input is the problem, and the most that mending it could gain."""

import math

from feedbench.commands.profile.ranking import WRONG_DATA
from feedbench.commands.profile.records.records import Process, Run
from feedbench.commands.profile.rules import blind_spots, device, input_bound
from feedbench.report.finding import Finding
from feedbench.timing.metrics import INPUT_BOUND_FROM
from feedbench.units import plural


def slowest(run: Run) -> Process | None:
    """The rank that waits most, since the others wait for it."""
    timed = [each for each in run.ranks if each.training[0].steps and each.loop_s]
    return max(timed, key=lambda each: each.input_wait_s / each.loop_s, default=None)


def text(run: Run, findings: list[Finding]) -> str:
    codes = list(dict.fromkeys(each.code for each in findings))
    wrong = [code for code in codes if code in WRONG_DATA]
    others = [code for code in codes if code not in (*wrong, "input-bound")]
    said = [f"The data is not what you meant to train on: {', '.join(wrong)}."] if wrong else []
    said.append(_of_input(run, is_all_well=not codes))
    if others:
        said.append(f"See {', '.join(others)}.")
    return " ".join(said)


def _of_input(run: Run, *, is_all_well: bool) -> str:
    if not run.ranks:
        start = "Input was not measured" if run.attached else "Nothing attached"
        return f"{start}: {blind_spots.why_nothing_was_timed(run)}."
    process = slowest(run)
    if process is None or not process.is_long_enough:
        steps = plural(max(each.training[0].batches for each in run.ranks), "step")
        return f"The {steps} that could be timed are too few or brief to judge the input by."
    share, are_several = process.input_wait_s / process.loop_s, len(run.ranks) > 1
    # Ranks that wait at different steps each hold the others up, so one rank's wait is no bound.
    at_most = "about" if are_several else "at most"
    if share >= INPUT_BOUND_FROM and (window := device.hides_the_wait(process)):
        return (
            f"The host waits for input {share:.0%} of the time, but the GPU mostly works "
            f"meanwhile: in {window['steps']} profiled steps it was idle for input "
            f"{window['idle_for_input_fraction']:.0%} of the time, so a faster loader gains little."
        )
    if share >= INPUT_BOUND_FROM and (later := input_bound.only_fills_a_cache(process)):
        return (
            f"The loop waits for input {share:.0%} of the time, mostly in the epoch that fills the "
            f"cache. After it, ending the wait would save {at_most} {_percent(later)}."
        )
    if share >= INPUT_BOUND_FROM:
        who = f"rank {process.rank}" if are_several else "the loop"
        gain = f"{1 / (1 - share):,.{2 if share < 0.5 else 1 if share < 0.9 else 0}f}"
        return (
            f"Input is the problem: {who} waits for it {share:.0%} of the time. With no wait, the "
            f"loop would run {at_most} {gain} times as fast."
        )
    if not blind_spots.saw_all_input(process):
        return (
            f"The input that could be timed took {_percent(share)} of the loop, but some of it was "
            "not seen, so input may still be the problem. See what was not checked."
        )
    start = "Your loader is fine" if is_all_well else "The loader keeps up"
    return f"{start}: ending its wait would save {at_most} {_percent(share)} of the loop's time."


def _percent(share: float) -> str:
    """Rounded up, since it is a bound."""
    return f"{max(1, math.ceil(100 * share))}%"
