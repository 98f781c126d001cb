"""Defines the flags of `feedbench tune`."""

from time import monotonic
from typing import Annotated

from typer import Exit, Option

from feedbench import names
from feedbench.cli import common, options
from feedbench.cli.options import flag

EXAMPLES = """
feedbench tune --workload alexnet --data photos/ --step-ms 40
feedbench tune --pipeline dataloader --data photos/ --gpus 4 --step-from ceiling.json
feedbench tune --pipeline datasets:prefetch=2 --memory-mb 8000 --budget 60 --json tuned.json
"""
_PIPELINE = "Any of compare's but datasets_service. Settings after colons stay fixed."


@common.one_interrupt()
def tune(
    *,
    pipeline: Annotated[
        str, Option("--pipeline", "--pipelines", metavar="NAME", help=_PIPELINE)
    ] = "fast",
    workload: Annotated[str | None, options.workload("fcn5")] = None,
    data: options.Data = None,
    gpus: Annotated[int, flag("N", "Emulated GPUs for this host to feed.")] = 1,
    step_ms: options.StepMs = None,
    step_from: options.StepFrom = None,
    batch_size: options.BatchSize = None,
    budget: Annotated[
        float, flag("SECONDS", "End within this time, with the best so far.")
    ] = names.DEFAULT_BUDGET_S,
    memory_mb: Annotated[
        float | None, flag("MB", "For all the replicas and any cache.", "80% of what is free")
    ] = None,
    max_idle: Annotated[
        str, flag("SHARE", "The idle time over the floor that still counts as fed.")
    ] = f"{names.DEFAULT_MAX_IDLE:.0%}",
    cache: Annotated[bool, Option(help="Try the cached builders of fast and datasets.")] = True,
    timeout: options.Timeout = names.DEFAULT_TIMEOUT_S,
    reading: options.ReadOptions,
    json: options.Json = None,
) -> None:
    """Find a pipeline's cheapest setting that keeps emulated GPUs fed, as code to paste."""
    began = monotonic()
    common.require_fork("tune")
    from feedbench.cli import running
    from feedbench.commands.tune import request
    from feedbench.commands.tune.run import Tuner
    from feedbench.report import files

    request.checked_pipeline(pipeline)  # before the data is read, which can be slow
    most_idle = options.share("--max-idle", max_idle) or 0
    limits = request.checked_limits(budget, memory_mb, most_idle, timeout)
    files.require_usable(json, "json", [data, reading.label_key, step_from])
    work = reading.workload(workload, data, batch_size, default="fcn5")
    made_by = {
        "name": workload or work.name,
        "data": data,
        "batch_size": work.batch_size,
        "sequence_length": reading.sequence_length,
        "skip_bad": reading.skip_bad,
        **vars(reading.hints()),
    }
    step = step_ms, step_from
    target = request.checked_target(work, pipeline, gpus, step, cache=cache, made_by=made_by)
    run = Tuner(target, limits, began)
    raise Exit(common.ROW_FAILED if run.has_failed(running.reported(run, json)) else 0)
