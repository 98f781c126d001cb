"""Checks on what is in a batch, against the workload's reference."""

from collections.abc import Mapping

import numpy as np

from feedbench.analysis.problem import Problem
from feedbench.data.source import Array
from feedbench.workloads.workload import Workload

IMAGE_TOLERANCE = 1.0  # mean absolute error of each image, in 255ths of full scale
LOSS_TOLERANCE = 1e-3  # relative

Batch = Mapping[str, Array]


def layout_problem(work: Workload, batch: Batch) -> Problem | None:
    """Whatever would stop the batch from being compared at all."""
    rows, whole = (work.batch_size,), np.dtype(np.int64)
    expected = {
        "id": (rows, whole),
        "x": (rows + work.model.input_shape, work.recipe.dtype),
        "y": (rows, whole),
    }
    for key, (shape, dtype) in expected.items():
        if key not in batch:
            return Problem(f"a batch has no '{key}'; it must be a dict of id, x and y")
        if batch[key].shape != shape:
            return Problem(f"{key} has shape {batch[key].shape}, not {shape}")
        if batch[key].dtype != dtype:
            return Problem(f"{key} is {batch[key].dtype}, not {dtype}")
    if len(unknown := batch["id"][(batch["id"] < 0) | (batch["id"] >= len(work))]):
        return Problem(f"id {unknown[0]} is not one of the source's 0 to {len(work) - 1}")
    return None


def content_problem(work: Workload, batch: Batch, epoch: int) -> tuple[Problem | None, float]:
    """Also gives the worst sample's error."""
    expected = work.reference(batch["id"], epoch)
    errors = _errors(batch["x"], expected["x"])
    worst = int(errors.argmax())
    error = float(errors[worst])
    if wrong := int((batch["y"] != expected["y"]).sum()):
        text = f"{wrong} of a batch's {work.batch_size} labels are not their samples' labels"
        return Problem(text), error
    if error <= IMAGE_TOLERANCE:
        return None, error
    if epoch and work.recipe.draw_bounds:
        last_epoch = work.reference(batch["id"], epoch - 1)["x"]
        if _errors(batch["x"], last_epoch).max() <= IMAGE_TOLERANCE:
            text = f"epoch {epoch} has the same augmentation as epoch {epoch - 1}"
            return Problem(text, "frozen-augmentation"), error
    row = batch["id"][worst]
    sample = paths[row] if (paths := getattr(work.source, "paths", None)) else f"sample {row}"
    how_far = f"is off by {error:.3g}/255 on average" if np.isfinite(error) else "is not finite"
    return Problem(f"x {how_far} for {sample}; the limit is {IMAGE_TOLERANCE:g}/255"), error


def loss_problem(losses: list[float], reference: list[float]) -> Problem | None:
    for step, (loss, expected) in enumerate(zip(losses, reference, strict=True), start=1):
        if not abs(loss - expected) <= LOSS_TOLERANCE * abs(expected):
            return Problem(f"the loss at step {step} is {loss:.5g}, not {expected:.5g}")
    return None


def _errors(x: Array, expected: Array) -> Array:
    scale = 1 if expected.dtype == np.uint8 else 255
    errors = np.abs(x.astype(np.float32) - expected).reshape(len(x), -1).mean(axis=1) * scale
    return np.where(np.isnan(errors), np.inf, errors)
