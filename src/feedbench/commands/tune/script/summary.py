"""Turns the turns that were taken into a result's trials, choice and notes."""

from collections.abc import Iterator
from typing import Any

from feedbench.commands.tune.script import fixes
from feedbench.commands.tune.script.known import Gain, Known, Stage, Taken
from feedbench.commands.tune.script.result import Trial
from feedbench.commands.tune.script.timer import WORTH_AN_EDIT
from feedbench.probe.turns import CEILING, PASSES, Variant
from feedbench.units import plural, time_text


def stage_of(best: Variant, known: Known) -> Stage:
    """Returns the stage that judges the best variant: the confirmation, if it timed a pair."""
    has_pair = all(known.turns(each, "confirmation") for each in (best, known.own))
    return "confirmation" if has_pair else "search"


def helps(gain: Gain) -> bool:
    return gain.value >= WORTH_AN_EDIT and gain.interval is not None and gain.interval[0] > 1


def trials(known: Known) -> list[Trial]:
    groups: dict[tuple[Variant | None, Stage], list[Taken]] = {}
    for each in known.taken:
        variant = None if each.kind == CEILING else each.variant
        groups.setdefault((variant, each.stage), []).append(each)
    made = (_trial(known, variant, stage, taken) for (variant, stage), taken in groups.items())
    # The budget may end after half a pair, which says nothing.
    return [each for each in made if each.gain or each.failure or not each.turns]


def _trial(known: Known, variant: Variant | None, stage: Stage, taken: list[Taken]) -> Trial:
    timed = known.turns(variant, stage)
    trial = Trial(
        fixes.label(variant, known.own) if variant else "the ceiling",
        stage if variant else "ceiling",
        fixes.changes(variant, known.own) if variant else {},
        "not timed",
        len(timed),
        sum(each.turn["steps"] for each in timed),
        failure=next((each.turn["failure"] for each in taken if "failure" in each.turn), None),
    )
    if timed and known.turns(known.own, stage):
        gain = known.gain(variant, stage)
        trial.step_s, trial.gain = known.step_s(variant, stage), gain.value
        if variant == known.own:
            trial.verdict = "as it is"
        else:
            trial.interval = list(gain.interval) if gain.interval else None
            is_slower = gain.interval and gain.interval[1] < 1
            trial.verdict = "faster" if helps(gain) else "slower" if is_slower else "tie"
    if variant and trial.gain and fixes.is_idle(variant, known):
        trial.verdict = "not in use"
    if trial.failure:
        trial.verdict = "failed"
    return trial


def loader(known: Known) -> dict[str, Any]:
    found = known.loader
    file, line = next(iter(found["lines"]), (None, None))
    return {
        "file": file,
        "line": line,
        "library": found["library"],
        "settings": known.own._asdict(),
        "steps_a_pass": known.steps_a_pass,
        "device": found["device"],
        "ranks": known.ranks,
    }


def not_tried(passed_over: list[Variant], known: Known) -> list[str]:
    obstacles = (fixes.obstacle(each, known) for each in passed_over)
    return list(dict.fromkeys(filter(None, obstacles)))


def notes(chosen: Variant | None, is_whole: bool, known: Known) -> Iterator[str]:
    """Yields what the gain leaves out or rests on. `is_whole` says that whole runs gave it."""
    fast = [each.turn for each in known.taken if "ways" in each.turn]
    if fast and not any(turn["ways"] for turn in fast):
        yield "fb.DataLoader has no faster way for this dataset. Its explain() says why."
    if known.record.get("overwrites"):
        yield "The ceiling was not timed, since batches that share their memory cannot be buffered."
    elif len(known.taken) > 1 and all(t.kind != CEILING for t in known.taken):
        yield "The ceiling was not timed, since too few batches fit in memory."
    if not chosen:
        return
    if "cache" in fixes.changes(chosen, known.own):
        if known.steps_a_run:
            epochs = plural(known.passes_a_run, "epoch")
            yield f"The gain is for {epochs} from an empty cache. A later run starts with it full."
        else:
            yield (
                "The gain is for the epochs after the first, which fills the cache, and only if "
                "the whole cache fits in the page cache or on a fast disk."
            )
    if is_whole:
        return
    if "between_s" not in known.record:
        yield "No epoch ended, so the gain leaves out validation and whatever else follows one."
    paused_s = sum(each.turn.get("pause_s", 0) for each in known.taken)
    if paused_s > 1 and not known.pauses_recur():
        yield f"The gain leaves out {time_text(paused_s)} of rare pauses, such as for a checkpoint."


def is_whole(best: Variant, known: Known) -> bool:
    confirmed = known.turns(best, "confirmation")
    return stage_of(best, known) == "confirmation" and confirmed[0].kind == PASSES
