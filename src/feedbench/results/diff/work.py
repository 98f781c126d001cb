"""Tells whether two runs did the same work, without which their speeds do not compare.

Where a checkout lies is no part of the work, so that two checkouts of one project compare.
"""

import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from feedbench.commands.ceiling.result import CeilingResult
from feedbench.commands.compare.result import Result
from feedbench.commands.profile.result import ProfileResult
from feedbench.commands.trace.result import TraceResult, working
from feedbench.commands.tune.result import Tuning
from feedbench.commands.tune.script.result import ScriptTuning
from feedbench.report.result import BaseResult
from feedbench.units import size_text

Traits = dict[str, Any]
_OF_THE_WORKLOAD = (
    "name",
    "generated",
    "format",
    "samples",
    "classes",
    "batch_size",
    "input_shape",
)
_OF_THE_RUN = ("cold", "xla", "scaling", "framework")
_SIZE_FROM_OTHER_SAMPLES = 1.25  # times as large, where each run scaled it from another subset
_LEAST_KERNELS_SHARED = 0.5  # of their time
_PATH = re.compile(r"(?<![^\s=,'\"])[^\s=:,'\"/]*/[^\s=:,'\"]*")


def differences(old: BaseResult, new: BaseResult) -> list[str]:
    found = list(changed(_traits(old), _traits(new)))
    if isinstance(old, ProfileResult | ScriptTuning) and isinstance(
        new, ProfileResult | ScriptTuning
    ):
        found += _of_commands(old.script or [], new.script or [])
    if isinstance(old, Result) and isinstance(new, Result):
        found += _of_sizes(old, new)
    if isinstance(old, TraceResult) and isinstance(new, TraceResult):
        found += _of_kernels(old, new)
    return found


def changed(old: Traits, new: Traits) -> Iterator[str]:
    """Yields each trait that differs. One that an older file lacks is unknown, and left out."""
    for name in old:
        if name in new and old[name] != new[name]:
            yield f"{name} was {_spelled(old[name])}, is {_spelled(new[name])}"


def _spelled(value: object) -> str:
    return "none" if value is None or value == "" else str(value)


def _traits(result: BaseResult) -> Traits:
    match result:
        case Result():
            loop = "this release's" if "hands_over_in_step" in result.run else "an older release's"
            return _of_workload(result) | {"the loop": loop}
        case Tuning():
            return _of_workload(result) | {"GPUs": result.gpus}
        case CeilingResult():  # the rest is in the names of its rows
            return {f"input of {row.workload}": row.input_shape for row in result.rows}
        case ProfileResult():
            return _of_script(result)
        case TraceResult():
            return {"GPUs": len(working(result.gpus)), "world size": result.world_size}
    return {}


def _of_workload(result: Result | Tuning) -> Traits:
    keys, device = result.workload | result.run, result.device
    traits = {
        key.replace("_", " "): keys[key] for key in (*_OF_THE_WORKLOAD, *_OF_THE_RUN) if key in keys
    }
    traits |= {"device kind": device["kind"], "steps in flight": device["in_flight"]}
    if device["step_ms"] is not None:
        traits["step"] = f"{device['step_ms']:.4g} ms"
    return traits


def _of_script(result: ProfileResult) -> Traits:
    traits: Traits = {}
    if result.ranks:
        traits["ranks"] = len(result.ranks)
        training = [each for each in result.ranks[0]["loaders"] if each["training"]]
        for key in ("samples", "batch_size"):
            if known := [str(each[key]) for each in training if each.get(key)]:
                traits[key.replace("_", " ")] = ", ".join(dict.fromkeys(known))
    return traits


def _of_commands(old: Sequence[str], new: Sequence[str]) -> Iterator[str]:
    pairs = zip(_spellings(old), _spellings(new), strict=False)
    if len(old) != len(new) or any(before.isdisjoint(now) for before, now in pairs):
        yield f"command was {_spelled(shlex.join(old))}, is {_spelled(shlex.join(new))}"


def _spellings(command: Sequence[str]) -> Iterator[set[str]]:
    """Yields each word as it is, and with its absolute paths as seen from the script's folder."""
    script = next((word for word in command if word.endswith((".py", ".sh"))), "")

    def from_the_script(found: re.Match[str]) -> str:
        if posixpath.isabs(found[0]) and posixpath.isabs(script):
            return posixpath.relpath(found[0], posixpath.dirname(script))
        return posixpath.normpath(found[0])

    for word in command:
        is_interpreter = word != script and posixpath.dirname(word).endswith("/bin")
        yield {
            word,
            posixpath.basename(word) if is_interpreter else _PATH.sub(from_the_script, word),
        }


def _of_sizes(old: Result, new: Result) -> Iterator[str]:
    """Yields a difference in stored size, since as many samples may still be other ones."""
    before, now = (each.workload.get("stored_bytes") for each in (old, new))
    if before is None or now is None:
        return
    weighed = {max((epoch["samples"] for epoch in each.epochs), default=0) for each in (old, new)}
    if max(before, now) > min(before, now) * (_SIZE_FROM_OTHER_SAMPLES if len(weighed) > 1 else 1):
        same = size_text(before) == size_text(now)
        was, stands = (f"{size:,} B" if same else size_text(size) for size in (before, now))
        yield f"the data's size was {was}, is {stands}"


def _of_kernels(old: TraceResult, new: TraceResult) -> Iterator[str]:
    """Yields a difference in kernels, which is the only sign of another model in a trace."""
    before, now = ({each["name"]: each["share"] for each in run.kernels} for run in (old, new))
    shared = sum(min(share, now.get(name, 0)) for name, share in before.items())
    if shared < _LEAST_KERNELS_SHARED * min(sum(before.values()), sum(now.values())):
        yield "most of the time goes to other kernels"
