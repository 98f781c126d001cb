"""`periodic-stall`: pauses that keep a rhythm, and what ran in them."""

from collections.abc import Iterator

from feedbench.analysis.script import rhythm
from feedbench.analysis.script.records import Loader, Pauses, Process, Run
from feedbench.errors import plural
from feedbench.report.profile import blame
from feedbench.report.profile.finding import (
    WORTH_REPORTING,
    Finding,
    Verdict,
    loader_text,
    seconds_text,
)

# Validating, and saving after an epoch, are what a healthy script does, so they get more room.
_EXPECTED_WORK_FROM = 0.25
_TRAINING = ("torch.optim.", "torch.autograd.", "torch._tensor.Tensor.backward")
_SAVING = ("save", "checkpoint", "dump")
_FIXES = {
    "saving": (
        "Save less often, leave out compression, or copy the state and write it from a thread.",
        "A crash then loses more work, and a copy takes memory.",
    ),
    "garbage collection": (
        "Call gc.freeze() after set-up, and keep large tables in arrays, not in Python objects.",
        "Frozen objects are never collected.",
    ),
    "input": (
        "Open the next shard or file ahead of time, in a thread or a worker, or prefetch more.",
        "What is read ahead takes memory.",
    ),
    "other loader": (
        "Evaluate less often, or on a part of the data.",
        "The metrics come less often, or are noisier.",
    ),
}
_FIX = (
    "Do that less often, or in another thread or process.",
    "Its results come later or less often.",
)


def rule(run: Run) -> Iterator[Verdict]:
    for process in run.ranks:
        for loader in process.training:
            for pauses in loader.pauses:
                yield from _of_pauses(process, loader, pauses)


def _of_pauses(process: Process, loader: Loader, pauses: Pauses) -> Iterator[Finding]:
    seconds, least = pauses.seconds, WORTH_REPORTING
    blamed = blame.of(pauses.places)
    modules = blamed.modules if blamed else frozenset()
    site, ran = (blamed.site, blamed.text) if blamed else (None, "code that was not seen")
    when = _when(loader, pauses)
    if pauses.kind == "other loader":
        others = [each for each in process.loaders if each not in process.training]
        if not others:
            return
        other = max(others, key=lambda each: each.total_s)
        seconds = other.total_s * min(1, pauses.count / max(1, other.passes))
        site, ran, least = other.site, f"a loop over {loader_text(other)}", _EXPECTED_WORK_FROM
    elif pauses.kind == "between epochs":
        is_each = pauses.count >= max(2, (loader.passes - 1) / 2)
        when, least = "after each epoch" if is_each else when, _EXPECTED_WORK_FROM
    elif pauses.kind == "garbage collection":
        ran, when = "Python's garbage collector", when or ("often" if pauses.count >= 3 else None)
    elif pauses.kind == "input":
        # Workers that cannot keep up deliver in bursts, one batch each.
        period = rhythm.every_steps(pauses.at, _steps_an_epoch(loader))
        if not period or period <= 2 * loader.facts.get("workers", 1):
            return
        blamed = blame.of(loader.stages) if not loader.facts.get("workers") else None
        site = (blamed.site if blamed else None) or loader.site
        ran = f"waiting for {loader_text(loader)}" + (f": {blamed.text}" if blamed else "")
    elif any(name.startswith(_TRAINING) for name in modules):
        return  # the update that ends a round of accumulated gradients
    if not when or seconds < least * process.loop_s:
        return
    is_saving = any(word in name.lower() for name in modules for word in _SAVING)
    fix, side_effects = _FIXES.get("saving" if is_saving else pauses.kind, _FIX)
    yield Finding(
        "periodic-stall",
        f"training pauses {when} for {seconds_text(seconds / pauses.count)}, "
        f"{plural(pauses.count, 'time')} in all; the time goes to {ran}",
        fix,
        side_effects,
        seconds,
        site,
        process.rank,
        explains_wait=pauses.kind == "input",
    )


def _steps_an_epoch(loader: Loader) -> int | None:
    is_whole = loader.passes > 1 and loader.batches % loader.passes == 0
    return loader.batches // loader.passes if is_whole else None


def _when(loader: Loader, pauses: Pauses) -> str | None:
    if period := rhythm.every_steps(pauses.at, _steps_an_epoch(loader)):
        return f"every {period:,} steps"
    seconds = rhythm.every_seconds(pauses.at)
    return f"every {seconds_text(seconds)}" if seconds else None
