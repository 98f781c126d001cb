"""`periodic-stall`: pauses that keep a rhythm, and what ran in them."""

import math
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from feedbench.commands.profile.records.processes import Loader, Pauses, Process, Run
from feedbench.commands.profile.rules import blame, device
from feedbench.commands.profile.rules.outcomes import (
    WORTH_REPORTING,
    NotChecked,
    Note,
    Verdict,
    site_keys,
)
from feedbench.probe.facts import Site
from feedbench.report.finding import Finding
from feedbench.units import plural, time_text

# Validating, and saving after an epoch, are what a healthy script does, so they get more room.
_EXPECTED_WORK_FROM = 0.25
_IRREGULAR_FROM = 0.15
_NOTICEABLE_S = 0.1
_LONG_FROM = 4  # times the usual step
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
Moments = Sequence[tuple[int, float]]  # the step and the time of each pause


class _Stall(NamedTuple):
    seconds: float
    when: str | None  # None without a rhythm
    ran: str
    site: Site | None
    least: float = WORTH_REPORTING  # of the loop
    is_saving: bool = False
    is_native: bool = False  # the line calls no Python library, as `loss.item()` does not


def rule(run: Run) -> Iterator[Verdict]:
    for process in run.ranks:
        for loader in process.loaders:
            for pauses in loader.pauses:
                if loader not in process.training and pauses.kind != "between epochs":
                    continue
                stall = _stall(process, loader, pauses)
                if stall and stall.seconds >= stall.least * process.loop_s:
                    yield from _verdict(process, pauses, stall)


def _verdict(process: Process, pauses: Pauses, stall: _Stall) -> Iterator[Verdict]:
    if stall.is_native and device.is_on_cuda(process):
        yield NotChecked(
            f"whether the pauses in {stall.ran} leave the GPU idle, since a line that reads a "
            "result also waits for all the queued steps"
        )
    elif stall.when:
        yield Finding(
            "periodic-stall",
            f"training pauses {stall.when} for {time_text(stall.seconds / pauses.count)}, "
            f"{plural(pauses.count, 'time')} in all; the time goes to {stall.ran}",
            *_FIXES.get("saving" if stall.is_saving else pauses.kind, _FIX),
            stall.seconds,
            **site_keys(stall.site),
            rank=process.rank,
            explains_wait=pauses.kind == "input",
        )
    elif stall.seconds >= _IRREGULAR_FROM * process.loop_s:
        yield Note(
            f"{plural(pauses.count, 'pause')} with no rhythm took "
            f"{stall.seconds / process.loop_s:.0%} of the loop; the time goes to {stall.ran}."
        )


def _stall(process: Process, loader: Loader, pauses: Pauses) -> _Stall | None:
    if pauses.kind == "other loader":
        return _in_other_loader(process, loader, pauses)
    if pauses.kind == "input":
        return _in_input(loader, pauses)
    when = _when(loader, pauses, pauses.seconds)
    if pauses.kind == "garbage collection":
        when = when or ("often" if pauses.count >= 3 else None)
        return _Stall(pauses.seconds, when, "Python's garbage collector", None)
    if not (blamed := blame.of(pauses.places)).text:
        return _Stall(pauses.seconds, when, "code that was not seen", None)
    if any(name.startswith(_TRAINING) for name in blamed.modules):
        return None  # a long step, such as the one that ends a round of accumulated gradients
    is_saving = any(word in name.lower() for name in blamed.modules for word in _SAVING)
    stall = _Stall(pauses.seconds, when, blamed.text, blamed.site)
    stall = stall._replace(is_saving=is_saving, is_native=not blamed.modules)
    if pauses.kind == "between epochs":
        epochs = _epochs(process.training[0])
        if pauses.seconds < _NOTICEABLE_S * pauses.count:
            return None
        if pauses.count <= epochs:  # or else it follows a validation that breaks into them
            when = "after each epoch" if pauses.count >= max(2, (epochs - 1) / 2) else when
            return stall._replace(when=when, least=_EXPECTED_WORK_FROM)
    return stall


def _in_other_loader(process: Process, loader: Loader, pauses: Pauses) -> _Stall | None:
    others = [each for each in process.loaders if each not in process.training]
    if not (other := max(others, key=lambda each: each.total_s, default=None)):
        return None
    seconds = (other.total_s - other.between_s) * min(1, pauses.count / max(1, other.passes))
    if pauses.count <= _epochs(loader) or not (when := _when(loader, pauses, seconds)):
        return None
    return _Stall(seconds, when, f"a loop over {other}", other.site, _EXPECTED_WORK_FROM)


def _in_input(loader: Loader, pauses: Pauses) -> _Stall | None:
    workers = loader.facts.get("workers", 0)
    period = _period(loader, pauses, pauses.seconds)
    # Workers that cannot keep up deliver in bursts, of one batch each.
    if not period or period <= 2 * max(1, workers):
        return None
    # Each new worker starts a little after the last, which delays its first batch of the epoch.
    restarts = loader.facts.get("worker_starts", 0) > 1
    is_an_epoch = loader.passes > 1 and math.ceil(loader.batches / period) == loader.passes
    if restarts and is_an_epoch and all(step % period < workers for step, _ in pauses.at):
        return None
    blamed = blame.of([] if workers else loader.stages)
    ran = f"the wait for {loader}" + blamed.clause(", in")
    site = blamed.site or loader.site
    return _Stall(pauses.seconds, f"every {period:,} steps", ran, site)


def _epochs(loader: Loader) -> int:
    return max(loader.passes, loader.facts.get("epochs", 0))


def _period(loader: Loader, pauses: Pauses, seconds: float) -> int | None:
    has_even_epochs = loader.passes > 1 and loader.batches % loader.passes == 0
    return _every_steps(
        pauses.at,
        loader.batches // loader.passes if has_even_epochs else None,
        are_long=seconds / pauses.count > max(_NOTICEABLE_S, _LONG_FROM * loader.mean_step_s),
    )


def _when(loader: Loader, pauses: Pauses, seconds: float) -> str | None:
    if period := _period(loader, pauses, seconds):
        return f"every {period:,} steps"
    interval = _every_seconds(pauses.at, seconds / pauses.count)
    return f"every {time_text(interval)}" if interval else None


def _every_steps(at: Moments, steps_an_epoch: int | None, *, are_long: bool) -> int | None:
    """Returns the pauses' period, if they keep one. More of them must agree if they are short."""
    steps = [step for step, _ in at]
    gaps = [after - before for before, after in pairwise(steps)]
    if not gaps:
        return None
    period, times = Counter(gaps).most_common(1)[0]
    if period < 2:
        return None
    # Two are enough if they fall where `step % period == 0` would put them.
    is_round = steps[0] in (period, period + 1)
    needed = 4 if not are_long else 1 if is_round else 2
    if times >= max(needed, 0.6 * len(gaps)):
        return period
    if steps_an_epoch and times >= 2:  # a count that starts again in each epoch
        within = Counter((step - 1) % steps_an_epoch for step in steps)
        if sum(n for n in within.values() if n > 1) >= max(needed + 2, 0.9 * len(steps)):
            return period
    return None


def _every_seconds(at: Moments, lasting_s: float) -> float | None:
    pairs = list(pairwise(at))
    if len(pairs) < 3 or any(after[0] - before[0] < 2 for before, after in pairs):
        return None
    gaps = [after[1] - before[1] for before, after in pairs]
    usual = statistics.median(gaps)
    regular = sum(abs(gap - usual) < 0.15 * (usual - lasting_s) for gap in gaps)
    return usual if regular >= 0.8 * len(gaps) else None
