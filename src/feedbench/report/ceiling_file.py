"""Reads a saved ceiling, and finds in it the step for `compare` to emulate."""

import json
import math
import os
from collections.abc import Sequence
from pathlib import Path

import msgspec

from feedbench.errors import FeedbenchError
from feedbench.frameworks import FOR_MODELS
from feedbench.models.sites import shape_text
from feedbench.report.ceiling_result import SCHEMA, CeilingResult, CeilingRow

_LARGEST_FILE = 100_000_000
_MAKE_ONE = "Use a file that `feedbench ceiling --json FILE` wrote"


def load(path: str | os.PathLike[str]) -> CeilingResult:
    def unreadable(cause: str) -> FeedbenchError:
        return FeedbenchError(f"Cannot read the ceiling {path}: {cause}.")

    try:
        with Path(path).expanduser().open("rb") as file:
            stored = json.loads(file.read(_LARGEST_FILE))
    except OSError as error:
        raise unreadable(f"{error.strerror}. Check the path") from error
    except (ValueError, RecursionError) as error:
        raise unreadable(f"it is cut short, or is not JSON. {_MAKE_ONE}") from error
    if not isinstance(stored, dict) or not isinstance(schema := stored.get("schema"), int):
        raise unreadable(f"it is not a feedbench result. {_MAKE_ONE}")
    if (command := stored.get("command", "compare")) != "ceiling":
        raise unreadable(f"it is a result of `feedbench {command}`. {_MAKE_ONE}")
    if schema > SCHEMA:
        raise unreadable(f"its schema {schema} is newer than {SCHEMA}. Upgrade feedbench")
    try:
        result = msgspec.convert(stored, CeilingResult)
    except msgspec.ValidationError as error:
        raise unreadable(f"it is damaged ({error}). {_MAKE_ONE}") from error
    for number, row in enumerate(result.rows):
        has_time = row.status != "ok" or 0 < (row.total_ms or 0) < math.inf
        if not has_time or row.batch_size < 1 or row.framework not in FOR_MODELS:
            raise unreadable(f"row {number} is damaged. {_MAKE_ONE}")
    return result


def step_for(
    path: str | os.PathLike[str],
    workload_name: str,
    input_shape: Sequence[int | None],
    batch_size: int,
    framework: str | None,
    xla: bool,
) -> tuple[float, str]:
    """The step time in ms, and where it comes from.

    It prefers a GPU, then the nearest batch size, then the fewest switches, then the shortest step.
    """
    rows = _matching(path, workload_name, list(input_shape), framework, xla)

    def rank(row: CeilingRow) -> tuple[object, ...]:
        distance = abs(math.log(row.batch_size / batch_size))
        return not row.on_gpu, distance, len(row.switches), row.total_ms

    row = min(rows, key=rank)
    assert row.total_ms is not None
    device = row.device_name if row.on_gpu else f"a CPU, {row.device_name},"
    switches = f" with {', '.join(row.switches)}" if row.switches else ""
    origin = f"measured on {device} in {row.framework_title}{switches}, from {Path(path).name}"
    if row.batch_size == batch_size:
        return row.total_ms, origin
    return (
        row.total_ms * batch_size / row.batch_size,
        f"assumed: scaled from {row.total_ms:.4g} ms at batch {row.batch_size:,}, {origin}",
    )


def _matching(
    path: str | os.PathLike[str],
    name: str,
    shape: list[int | None],
    framework: str | None,
    xla: bool,
) -> list[CeilingRow]:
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
        [row for row in rows if row.input_shape == shape],
        f"for {name} on inputs of {shape_text(shape)}, only on {shapes}",
        "Give both commands the same --data and --sequence-length",
    )
    rows = narrow(
        [row for row in rows if framework in (None, row.framework)],
        f"for {name} in {framework}",
        f"Drop --framework, or run `feedbench ceiling --framework {framework}`",
    )
    return narrow(
        [row for row in rows if xla == (row.compiled and row.compiler == "XLA")],
        f"for {name} {'with' if xla else 'without'} XLA",
        "Give --xla to both commands, or to neither",
    )
