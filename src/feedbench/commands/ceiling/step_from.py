"""Reads a saved ceiling, and finds in it the step for `compare` to emulate."""

import math
import os
from collections.abc import Sequence
from pathlib import Path

from feedbench.commands.ceiling.result import CeilingResult
from feedbench.commands.ceiling.rows import CeilingRow
from feedbench.errors import FeedbenchError
from feedbench.frameworks import FOR_CEILING
from feedbench.models.sites import shape_text
from feedbench.report import stored


def load(path: str | os.PathLike[str]) -> CeilingResult:
    """Opens a result of `ceiling`, and refuses one with an impossible row."""
    result = CeilingResult.read(path, "Use one of `feedbench ceiling --json FILE`")
    with stored.damage_named(path):
        for number, row in enumerate(result.rows):
            has_time = row.status != "ok" or (row.total_ms or 0) > 0
            if not has_time or row.batch_size < 1 or row.framework not in FOR_CEILING:
                raise ValueError(f"row {number} is impossible")
    return result


def step_for(
    path: str | os.PathLike[str],
    name: str,
    input_shape: Sequence[int | None],
    batch_size: int,
    framework: str | None,
    xla: bool,
) -> tuple[float, str]:
    """Returns the step time in ms that best fits a run of workload `name`, and where it comes from.

    It prefers a GPU, then an OpenCL device that is the CPU. After that come the nearest batch size,
    the fewest switches and the shortest step.
    """
    rows = [row for row in load(path).rows if row.status == "ok"]

    def narrow(kept: list[CeilingRow], lack: str, way_on: str) -> list[CeilingRow]:
        if not kept:
            raise FeedbenchError(f"The ceiling {path} has no measured step {lack}. {way_on}.")
        return kept

    names = ", ".join(dict.fromkeys(row.workload for row in rows))
    rows = narrow(
        [row for row in rows if row.workload == name],
        f"for {name}" + (f", only for {names}" if names else ""),
        "Run `feedbench ceiling` with this --workload",
    )
    shapes = ", ".join(dict.fromkeys(shape_text(row.input_shape) for row in rows))
    rows = narrow(
        [row for row in rows if row.input_shape == list(input_shape)],
        f"for {name} on inputs of {shape_text(input_shape)}, only on {shapes}",
        "Give both commands the same --data and --sequence-length",
    )
    rows = narrow(
        [row for row in rows if framework in (None, row.framework)],
        f"for {name} in {framework}",
        f"Drop --framework, or run `feedbench ceiling --framework {framework}`",
    )
    rows = narrow(
        [row for row in rows if xla == (row.compiled and row.compiler == "XLA")],
        f"for {name} {'with' if xla else 'without'} XLA",
        "Give --xla to both commands, or to neither",
    )

    def rank(row: CeilingRow) -> tuple[object, ...]:
        distance = abs(math.log(row.batch_size / batch_size))
        return not row.on_gpu, row.device == "cpu", distance, len(row.switches), row.total_ms

    row = min(rows, key=rank)
    device = row.device_name if row.on_gpu else f"a CPU, {row.device_name},"
    switches = f" with {', '.join(row.switches)}" if row.switches else ""
    origin = f"measured on {device} in {row.framework_title}{switches}, from {Path(path).name}"
    if row.batch_size == batch_size:
        return row.step_ms, origin
    return (
        row.step_ms * batch_size / row.batch_size,
        f"assumed: scaled from {row.total_ms:.4g} ms at batch {row.batch_size:,}, {origin}",
    )
