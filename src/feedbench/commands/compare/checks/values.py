"""Checks what is in a batch against the workload's reference."""

from collections.abc import Mapping

import numpy as np

from feedbench.commands.compare.checks import Problem
from feedbench.commands.compare.checks.ids import range_problem
from feedbench.data.source import Array
from feedbench.models.losses import difference
from feedbench.workloads import layout, recipe
from feedbench.workloads.reference import IMAGE_TOLERANCE
from feedbench.workloads.workload import Workload, targets

MFCC_TOLERANCE = 0.01  # mean absolute error of each clip

Batch = Mapping[str, Array]


def layout_problem(work: Workload, batch: Batch) -> Problem | None:
    """Returns a wrong key, shape, type or id that stops the batch from being compared at all."""
    columns = layout.columns(work)
    for key, (shape, dtype) in columns.items():
        if key not in batch:
            return Problem(f"a batch has no '{key}'; it must be a dict of {', '.join(columns)}")
        if None in shape:  # the ids, which come first, say how far it is padded
            ids = batch["id"]
            shape = layout.x_shape(work, ids) if key == "x" else targets(work, ids)[key].shape
        if batch[key].shape != shape:
            return Problem(f"{key} has shape {batch[key].shape}, not {shape}")
        if batch[key].dtype != dtype:
            return Problem(f"{key} is {batch[key].dtype}, not {dtype}")
        if key == "id" and (unknown := range_problem(batch[key], len(work))):
            return unknown
    return None


def content_problem(work: Workload, batch: Batch, epoch: int) -> tuple[Problem | None, float]:
    """Returns how the batch's values differ, if they do, and the worst sample's error."""
    expected = work.reference(batch["id"], epoch)
    tolerance, unit = _tolerance(work)
    errors = _errors(batch["x"], expected)
    worst = int(errors.argmax())
    error = float(errors[worst])
    unfit = ~np.isfinite(expected["x"]).reshape(len(errors), -1).all(axis=1)
    if recipe.find(recipe.Augment, work.recipe.after_cache) and unfit.any():
        sample = work.source.name_of(int(batch["id"][unfit.argmax()]))
        return Problem(f"the workload's own `augment` gives NaN or infinity for {sample}"), error
    for key, what in {"y": "labels", "x_len": "x_len", "y_len": "y_len"}.items():
        unequal = batch[key] != expected[key] if key in expected else []
        if wrong := sum(bool(np.any(sample)) for sample in unequal):
            text = f"{wrong} of a batch's {work.batch_size} {what} are not their samples' {what}"
            return Problem(text), error
    if error <= tolerance:
        return None, error
    if epoch and work.recipe.draw_bounds:
        last_epoch = work.reference(batch["id"], epoch - 1)
        if _errors(batch["x"], last_epoch).max() <= tolerance:
            text = "an epoch has the same augmentation as the one before"
            return Problem(text, "frozen-augmentation"), error
    sample = work.source.name_of(int(batch["id"][worst]))
    if not tolerance:
        return Problem(f"x is not the reference's for {sample}, and must be exact"), error
    how_far = f"is off by {error:.3g}{unit} on average" if np.isfinite(error) else "is not finite"
    return Problem(f"x {how_far} for {sample}; the limit is {tolerance:g}{unit}"), error


def loss_problem(losses: list[float], reference: list[float]) -> Problem | None:
    found = difference(losses, reference)
    return Problem(found) if found else None


def _tolerance(work: Workload) -> tuple[float, str]:
    if work.lengths is not None:
        return MFCC_TOLERANCE, ""
    is_image = work.recipe.dtype == np.uint8 and len(work.model.input_shape) > 1
    return (IMAGE_TOLERANCE, "/255") if is_image or work.recipe.dtype.kind == "f" else (0, "")


def _errors(x: Array, expected: Batch) -> Array:
    exact = np.float32 if x.dtype in (np.uint8, np.float32) else np.float64
    errors = np.abs(x.astype(exact) - expected["x"]).reshape(len(x), -1).mean(axis=1)
    if "x_len" in expected:
        errors *= x.shape[1] / expected["x_len"]  # so that padding dilutes no error
    elif x.dtype.kind == "f":
        errors *= 255 / _full_scale(expected["x"])
    return np.where(np.isnan(errors), np.inf, errors)


def _full_scale(x: Array) -> float:
    """Returns a scale near the usual values, so that one huge feature hides no other's error."""
    sizes = np.abs(x[np.isfinite(x) & (x != 0)]).astype(np.float64)
    return float(min(sizes.max(), 4 * np.median(sizes))) if sizes.size else 1
