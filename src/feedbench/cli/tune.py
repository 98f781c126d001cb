"""`feedbench tune`."""

from pathlib import Path
from time import monotonic
from typing import Annotated

from typer import Exit, Option

from feedbench import names
from feedbench.cli import common, options
from feedbench.names import DEFAULT_MAX_IDLE

EXAMPLES = """
feedbench tune --workload alexnet --data photos/ --step-ms 40
feedbench tune --pipeline dataloader --data photos/ --gpus 4 --step-from ceiling.json
feedbench tune --pipeline datasets:prefetch=2 --memory-mb 8000 --budget 60 --json tuned.json
"""
_PIPELINE = "Any of compare's but datasets_service. Settings after colons stay fixed."


def tune(
    pipeline: Annotated[
        str, Option("--pipeline", "--pipelines", metavar="NAME", help=_PIPELINE)
    ] = "fast",
    workload: Annotated[
        str | None,
        Option(metavar="NAME", help=options.WORKLOAD, show_default="what fits --data, or fcn5"),
    ] = None,
    data: options.Data = None,
    gpus: Annotated[int, Option(metavar="N", help="Emulated GPUs for this host to feed.")] = 1,
    step_ms: options.StepMs = None,
    step_from: Annotated[
        Path | None,
        Option(metavar="FILE", help="Emulate the step that `feedbench ceiling --json` measured."),
    ] = None,
    batch_size: options.BatchSize = None,
    budget: Annotated[
        float, Option(metavar="SECONDS", help="End within this time, with the best so far.")
    ] = names.DEFAULT_BUDGET_S,
    memory_mb: Annotated[
        float | None,
        Option(
            metavar="MB",
            help="For all the replicas and any cache.",
            show_default="80% of what is free",
        ),
    ] = None,
    max_idle: Annotated[
        str, Option(metavar="SHARE", help="The idle time over the floor that still counts as fed.")
    ] = f"{DEFAULT_MAX_IDLE:.0%}",
    cache: Annotated[bool, Option(help="Try the cached builders of fast and datasets.")] = True,
    timeout: options.Timeout = names.DEFAULT_TIMEOUT_S,
    sequence_length: options.SequenceLength = None,
    skip_bad: options.SkipBad = False,
    format: options.Format = None,
    sample_key: options.SampleKey = None,
    label_key: options.LabelKey = None,
    encoding: options.Encoding = None,
    image_shape: options.ImageShape = None,
    json: options.Json = None,
) -> None:
    """Find a pipeline's cheapest setting that keeps emulated GPUs fed, as code to paste."""
    began = monotonic()
    with common.plain_errors(), common.one_interrupt():
        common.require_fork("tune")
        from feedbench.cli import reading, running
        from feedbench.commands.compare.views.setting import banner
        from feedbench.commands.tune import request
        from feedbench.commands.tune.run import Tuner
        from feedbench.report import files

        request.checked_pipeline(pipeline)  # before the data is read, which can be slow
        most_idle = options.share("--max-idle", max_idle) or 0
        limits = request.checked_limits(budget, memory_mb, most_idle, timeout)
        hints = options.hints(format, sample_key, label_key, encoding, image_shape)
        files.require_usable(json, "json", [data, label_key, step_from])
        work = reading.workload(
            workload, "fcn5", data, batch_size, sequence_length, hints, skip_bad
        )
        made_by = {
            "name": workload or work.name,
            "data": data,
            "batch_size": work.batch_size,
            "sequence_length": sequence_length,
            "skip_bad": skip_bad,
            **vars(hints),
        }
        step = step_ms, step_from
        subject = request.of_pipeline(work, pipeline, gpus, step, cache=cache, made_by=made_by)
        asked = (tuner := Tuner(subject, limits, began)).result()
        tuning = running.reported(tuner, banner(asked.device, asked.machine), json)
        has_failed = not tuning.choice or any(trial.failure for trial in tuning.trials)
        raise Exit(common.ROW_FAILED if has_failed else 0)
