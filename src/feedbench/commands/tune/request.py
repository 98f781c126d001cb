"""`tune` as the library offers it, and the checks of what it is asked."""

import os
from collections.abc import Mapping
from time import monotonic
from typing import Any

from feedbench.commands.compare import request
from feedbench.commands.tune import users_loader
from feedbench.commands.tune.loader_target import OfLoader
from feedbench.commands.tune.pipeline_target import OfPipeline
from feedbench.commands.tune.result import Tuning
from feedbench.commands.tune.run import Limits, Tuner
from feedbench.commands.tune.target import Subject
from feedbench.devices.choice import DeviceSpec
from feedbench.errors import FeedbenchError, require_count, require_duration
from feedbench.machine import memory
from feedbench.names import DEFAULT_BUDGET_S, DEFAULT_MAX_IDLE, DEFAULT_TIMEOUT_S
from feedbench.pipelines import _registry
from feedbench.workloads.workload import Workload

_SHARE_OF_FREE_MEMORY = 0.8  # the model's process needs some too


def tune(
    work: Any,
    pipeline: str | None = None,
    *,
    gpus: int = 1,
    step_ms: float | None = None,
    step_from: str | os.PathLike[str] | None = None,
    budget_s: float = DEFAULT_BUDGET_S,
    memory_mb: float | None = None,
    max_idle: float = DEFAULT_MAX_IDLE,
    cache: bool = True,
    timeout_s: float = DEFAULT_TIMEOUT_S,
) -> Tuning:
    """The cheapest setting that keeps emulated GPUs fed, or else the fastest.

    `work` is a workload, for which `pipeline` is tuned (`fast` by default), or your own PyTorch
    DataLoader, which needs `step_ms` and is left as it is. The other arguments are the options of
    `feedbench tune`.
    """
    began, limits = monotonic(), checked_limits(budget_s, memory_mb, max_idle, timeout_s)
    subject: Subject
    if isinstance(work, Workload):
        subject = of_pipeline(work, pipeline, gpus, (step_ms, step_from), cache=cache)
    elif not users_loader.is_loader(work):
        raise FeedbenchError(
            f"tune takes a workload or a PyTorch DataLoader, not {type(work).__name__}. To time "
            "any other iterable, use feedbench.measure."
        )
    elif step_ms is None or pipeline is not None or step_from is not None:
        raise FeedbenchError(
            "With a DataLoader, give step_ms, the time that your GPU takes for one batch, and "
            "neither pipeline nor step_from."
        )
    else:
        require_duration("The step time", step_ms, allow_zero=True)
        require_count("The number of GPUs", gpus)
        device = DeviceSpec("emulated", float(step_ms), "set by the user")
        subject = OfLoader(work, device, request.gpu_counts(gpus, None)[-1])
    return Tuner(subject, limits, began).run(progress=lambda title: None)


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
    """It reads no data."""
    if isinstance(pipeline, str) and len(request.names_in(pipeline)) > 1:
        raise FeedbenchError(
            f"tune takes one pipeline, not '{pipeline}'. Use compare to choose among several."
        )
    spec = _registry.parse("fast" if pipeline is None else pipeline)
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


def of_pipeline(
    work: Workload,
    pipeline: str | None,
    gpus: int,
    step: tuple[float | None, str | os.PathLike[str] | None],
    *,
    cache: bool,
    made_by: Mapping[str, Any] | None = None,
) -> OfPipeline:
    """`step` is a time in ms, or a ceiling's file."""
    require_count("The number of GPUs", gpus)
    checked = request.checked_request(
        work,
        [checked_pipeline(pipeline)],
        gpus=gpus,
        device="emulated",
        step_ms=step[0],
        step_from=step[1],
        epochs=None,
        repeats=None,
        budget_s=None,
        timeout_s=DEFAULT_TIMEOUT_S,
        tile=True,
        in_flight=1,
    )
    return OfPipeline(checked, cache, made_by)
