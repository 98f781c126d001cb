"""Writes the notes and the conclusion of a Tuning."""

import math
from collections.abc import Iterator

from feedbench.commands.tune.result import Choice, Tuning
from feedbench.units import plural, size_text

_MOST_NAMED = 3
_ALL_BUSY = 0.8  # of the cores


def notes(tuning: Tuning) -> Iterator[str]:
    for trial in tuning.trials:
        if trial.failure:
            yield f"{trial.pipeline} failed: {trial.failure}."
        elif trial.kind == "confirmation" and trial.verdict != "fed":
            yield f"{trial.pipeline} was fed once but not in a fresh run, so the search went on."
    yield from tuning.notes
    if (stopped_by := tuning.run["stopped_by"]) and tuning.not_tried:
        cause = "The time budget ran out" if stopped_by == "budget" else "It was interrupted"
        named, more = tuning.not_tried[:_MOST_NAMED], len(tuning.not_tried) - _MOST_NAMED
        rest = f" and {more} dearer" if more > 0 else ""
        yield f"{cause}. Neither tried nor ruled out: {', '.join(named)}{rest}."


def conclusion(tuning: Tuning) -> Iterator[str]:
    if (given := tuning.given_idle_fraction) is not None:
        yield f"As given, the loader leaves {_gpus(tuning)} {given:.1%} idle."
    choice, stopped_by = tuning.choice, tuning.run["stopped_by"]
    way_on = " Raise the time budget." if stopped_by == "budget" else ""
    if choice is None and stopped_by:
        yield f"It stopped before it had found a setting.{way_on}"
    elif choice is None:
        is_large = any(trial.verdict == "over memory" for trial in tuning.trials)
        yield "No setting fits the memory budget. Raise it." if is_large else "No setting ran."
    elif choice.fed:
        sure = "confirmed by a fresh run" if choice.confirmed else "but no fresh run confirmed it"
        yield (
            f"The cheapest setting that keeps {_gpus(tuning)} fed is {choice.pipeline}: "
            f"{_figures(choice)}, {sure}.{way_on}"
        )
    else:
        verdict = "No setting that was tried" if stopped_by else "No setting"
        verdict = f"{verdict} keeps {_gpus(tuning)} fed. "
        if choice.idle_fraction is None:
            verdict = "No setting had a full trial. " if tuning.device["step_ms"] else ""
        fastest = "The fastest so far" if stopped_by else "The fastest"
        yield f"{verdict}{fastest} is {choice.pipeline}: {_figures(choice)}.{way_on}"
        yield from _cores(tuning)


def _cores(tuning: Tuning) -> Iterator[str]:
    if (needed := tuning.cores_needed) is None:
        return
    cores = tuning.machine["usable_cores"]
    estimate = f"At its CPU time for a batch, keeping up would take about {needed:.1f} cores"
    if needed > _ALL_BUSY * cores:
        wanted = max(cores + 1, math.ceil(needed))
        yield f"{estimate}, and this host has {cores}. Try one with {wanted} or more."
    elif not tuning.run["stopped_by"]:
        yield (
            f"{estimate}, and this host has {cores}, so it does not lack cores. It waits for "
            "storage, other programs, an epoch's start, or work that one thread must do alone."
        )


def _gpus(tuning: Tuning) -> str:
    return f"{plural(tuning.gpus, 'emulated GPU')} at {tuning.device['step_ms']:.4g} ms a step"


def _figures(choice: Choice) -> str:
    pace = " flat out" if choice.idle_fraction is None else f", {choice.idle_fraction:.1%} idle"
    cache = f", with a cache of {size_text(choice.cache_bytes)}" if choice.cache_bytes else ""
    memory = size_text(choice.peak_memory_bytes)
    return f"{choice.samples_per_s:,.0f} samples/s{pace}, in {memory} of memory{cache}"
