"""Checks what `tune` is asked to do, before any work starts."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from feedbench.commands.compare import request
from feedbench.commands.tune.pipeline_target import PipelineTarget
from feedbench.errors import FeedbenchError, require_count, require_duration
from feedbench.machine import memory
from feedbench.pipelines import _specs
from feedbench.workloads.workload import Workload

_SHARE_OF_FREE_MEMORY = 0.8  # the model's process needs some too


@dataclass(frozen=True)
class Limits:
    """The budgets of a tuning, and the idle time that still counts as fed."""

    budget_s: float
    memory_bytes: int
    max_idle: float
    timeout_s: float


def checked_limits(
    budget_s: float, memory_mb: float | None, max_idle: float, timeout_s: float
) -> Limits:
    require_duration("The time budget", budget_s)
    require_duration("The timeout", timeout_s)
    if memory_mb is not None:
        require_duration("The memory budget", memory_mb)
    if not isinstance(max_idle, int | float) or not 0 < max_idle < 1:
        raise FeedbenchError(
            f"The idle target is a fraction between 0 and 1, such as 0.05, not {max_idle!r}."
        )
    allowed = 1e6 * memory_mb if memory_mb else _SHARE_OF_FREE_MEMORY * memory.room().free
    return Limits(budget_s, round(allowed), max_idle, timeout_s)


def checked_pipeline(pipeline: str | None) -> str:
    """Returns the label of the one stock pipeline to tune. It reads no data."""
    if isinstance(pipeline, str) and len(request.names_in(pipeline)) > 1:
        raise FeedbenchError(
            f"tune takes one pipeline, not '{pipeline}'. Use compare to choose among several."
        )
    spec = _specs.parse("fast" if pipeline is None else pipeline)
    if not spec.stock:
        raise FeedbenchError(
            f"tune does not know the settings of {spec.label}. List some for compare, as in "
            f"{spec.label}:threads=2, or give its DataLoader to feedbench.tune."
        )
    if spec.stock.uses_servers:
        raise FeedbenchError(
            "tune sizes one host's input, and a service's workers may be anywhere. Tune datasets, "
            "or list settings of datasets_service for compare."
        )
    return spec.label


def checked_target(
    work: Workload,
    pipeline: str | None,
    gpus: int,
    step: tuple[float | None, str | os.PathLike[str] | None],
    *,
    cache: bool,
    made_by: Mapping[str, Any] | None = None,
) -> PipelineTarget:
    """Returns a stock pipeline to tune. `step` is a time in ms, or a ceiling's file."""
    require_count("The number of GPUs", gpus)
    checked = request.Request(
        work,
        [checked_pipeline(pipeline)],
        gpus=gpus,
        device="emulated",
        step_ms=step[0],
        step_from=step[1],
    )
    return PipelineTarget(checked, cache, made_by)
