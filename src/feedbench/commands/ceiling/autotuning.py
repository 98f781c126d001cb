"""Sets each autotuned row against the same row without, to show what autotuning did and cost."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from feedbench.commands.ceiling.crossover import outcome, outcome_text
from feedbench.commands.ceiling.rows import CeilingRow, LayerTime
from feedbench.units import plural, size_text, time_text


def untuned(row: CeilingRow, rows: Sequence[CeilingRow]) -> CeilingRow | None:
    """Returns the measured row that differs from an autotuned one only by not being so."""
    if not (row.autotune and row.first_step):
        return None
    label = replace(row, autotune=False).label
    return next((other for other in rows if other.label == label and other.first_step), None)


def leads_a_pair(row: CeilingRow, later: Iterable[CeilingRow]) -> bool:
    """Returns whether a row that is still to run differs from this one only in autotuning."""
    label = replace(row, autotune=not row.autotune).label
    return row.on_cuda and any(other.label == label for other in later)


def changed(tuned: CeilingRow, without: CeilingRow) -> list[tuple[LayerTime, LayerTime]]:
    """Returns each convolution that ran other kernels, with autotuning and without it."""
    before = {each.layer: each for each in without.layers}
    return [
        (layer, other)
        for layer in tuned.layers
        if layer.convolution and (other := before.get(layer.layer)) and other.convolution
        if set(layer.convolution.kernels) != set(other.convolution.kernels)
    ]


def entries(rows: Sequence[CeilingRow]) -> list[dict[str, Any]]:
    return [
        {"row": number, "untuned_row": rows.index(without), **_effect(row, without)}
        for number, row in enumerate(rows)
        if (without := untuned(row, rows))
    ]


def sentences(rows: Sequence[CeilingRow]) -> Iterator[str]:
    for row in rows:
        if without := untuned(row, rows):
            yield f"{row.label}: {' '.join(_account(row, without))}"


def _effect(tuned: CeilingRow, without: CeilingRow) -> dict[str, Any]:
    assert tuned.first_step and without.first_step
    cost_s = max(0, tuned.first_step.compile_s - without.first_step.compile_s)
    saved_s, found = (without.step_ms - tuned.step_ms) / 1000, outcome(tuned, without)
    with_bytes, without_bytes = tuned.extra_memory_bytes, without.extra_memory_bytes
    is_known = with_bytes is not None and without_bytes is not None
    return {
        "speedup": without.step_ms / tuned.step_ms,
        "outcome": found,
        "cost_s": cost_s,
        "repaid_after_steps": math.ceil(cost_s / saved_s) if found == "faster" else None,
        "added_memory_bytes": (with_bytes or 0) - (without_bytes or 0) if is_known else None,
        "changed": [layer.layer for layer, _ in changed(tuned, without)],
    }


def _account(tuned: CeilingRow, without: CeilingRow) -> Iterator[str]:
    effect = _effect(tuned, without)
    yield f"autotuning adds {time_text(effect['cost_s'])} to the first step."
    if all(any(each.convolution for each in row.layers) for row in (tuned, without)):
        count = sum(each.count for each in tuned.layers if each.convolution)
        other = sum(layer.count for layer, _ in changed(tuned, without))
        yield f"It chose other kernels for {other} of {plural(count, 'convolution')}."
    added = effect["added_memory_bytes"]
    memory = (
        f", with {size_text(abs(added))} {'more' if added > 0 else 'less'} memory" if added else ""
    )
    yield f"Later steps are {outcome_text(tuned, without, tie='no faster')}{memory}."
    if steps := effect["repaid_after_steps"]:
        yield f"That repays it in {plural(steps, 'step')}, for each input shape."
