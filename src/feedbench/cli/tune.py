"""Defines the flags of `feedbench tune`."""

from pathlib import Path
from time import monotonic
from typing import Annotated

from typer import Argument, Exit, Option

from feedbench import names
from feedbench.cli import common, options
from feedbench.cli.options import flag
from feedbench.errors import FeedbenchError, require_duration

EXAMPLES = """
feedbench tune -- python train.py --epochs 90
feedbench tune --budget 600 --json tuned.json -- torchrun --nproc-per-node 8 train.py
feedbench tune --workload alexnet --data photos/ --step-ms 40
feedbench tune --pipeline dataloader --data photos/ --gpus 4 --step-from ceiling.json
feedbench tune --pipeline datasets:prefetch=2 --memory-mb 8000 --budget 60 --json tuned.json
"""
SETTINGS = {"allow_interspersed_args": False}  # what follows the command's name is the command's
_MAX_IDLE = f"{names.DEFAULT_MAX_IDLE:.0%}"
_PIPELINE = "Any of compare's but datasets_service. Settings after colons stay fixed."


@common.one_interrupt()
def tune(
    command: Annotated[
        list[str] | None,
        Argument(metavar="[-- COMMAND]", help="What you would type to start training."),
    ] = None,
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
    ] = _MAX_IDLE,
    cache: Annotated[bool, Option(help="Try the cached builders of fast and datasets.")] = True,
    timeout: options.Timeout = names.DEFAULT_TIMEOUT_S,
    reading: options.ReadOptions,
    json: options.Json = None,
) -> None:
    """Measure which fix makes your training script faster, or tune one of our pipelines.

    With a COMMAND, it tries fixes in the unchanged script, which really trains, and ends with the
    edit that gains most. Only --budget and --json then apply. Without one, it finds a pipeline's
    cheapest setting that keeps emulated GPUs fed, as code to paste.
    """
    began = monotonic()
    common.require_fork("tune")
    if command:
        unset = workload, data, step_ms, step_from, batch_size, memory_mb
        usual = "fast", 1, _MAX_IDLE, True, names.DEFAULT_TIMEOUT_S, options.ReadOptions()
        if any(each is not None for each in unset) or (
            (pipeline, gpus, max_idle, cache, timeout, reading) != usual
        ):
            raise FeedbenchError(
                f"'{command[0]}' is taken as a command to tune, and only --budget and --json go "
                "with one. Put the script's own options after it: feedbench tune -- python "
                "train.py --batch-size 64"
            )
        raise Exit(_tune_script(command, budget, json, began))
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


def _tune_script(command: list[str], budget_s: float, json: Path | None, began: float) -> int:
    from feedbench.cli import running
    from feedbench.commands.tune.script.run import ScriptTuner
    from feedbench.report import files

    require_duration("--budget", budget_s)
    files.require_usable(json, "json", [*command, *(word.partition("=")[2] for word in command)])
    run = ScriptTuner(command, budget_s, began)
    return common.ROW_FAILED if run.has_failed(running.reported(run, json)) else 0
