"""Defines the flags of `feedbench compare`."""

import os
from contextlib import nullcontext
from time import monotonic
from typing import Annotated

from typer import Exit, Option

from feedbench import names
from feedbench.cli import common, options
from feedbench.cli.options import flag
from feedbench.errors import FeedbenchError, require_duration

EXAMPLES = """
feedbench compare --pipelines feed_dict,datasets --gpus 4
feedbench compare --workload alexnet --data photos/ --batch-size 40
feedbench compare --pipelines dataloader:workers=2,my_input.py:build --json result.json
feedbench compare --pipelines my_input.py:build --max-idle 10%
feedbench compare --gpus 2,4,8 --global-batch 1024 --framework torch
torchrun --nnodes 2 --nproc-per-node 4 ... -m feedbench compare
"""
_STRAY_TF_CONFIG = (
    "TF_CONFIG is set, but this run is on one machine. To use it, add --multi-worker."
)


@common.one_interrupt()
def compare(
    *,
    pipelines: Annotated[str | None, options.pipelines("all but datasets_service")] = None,
    workload: Annotated[str | None, options.workload("fcn5")] = None,
    data: options.Data = None,
    gpus: Annotated[str | None, options.gpus("1, or all the ranks")] = None,
    batch_size: options.BatchSize = None,
    global_batch: Annotated[
        int | None, flag("N", "One batch for all the GPUs to share: strong scaling.")
    ] = None,
    each_row: options.RunOptions,
    epochs: Annotated[
        int | None, flag("N", "Timed epochs, after one of warm-up.", "1 s or more")
    ] = None,
    repeats: Annotated[
        int | None, flag("N", "Runs of each row.", str(names.DEFAULT_REPEATS))
    ] = None,
    framework: Annotated[
        str | None, flag("NAME", "tensorflow or torch: one model for all.", "each pipeline's own")
    ] = None,
    tensorflow_python: options.TensorFlowPython = None,
    torch_python: options.TorchPython = None,
    multi_worker: Annotated[
        bool,
        Option(
            "--multi-worker",
            help="Be the worker that TF_CONFIG names. Across hosts, its server is open to all.",
        ),
    ] = False,
    xla: Annotated[bool, Option("--xla", help="Compile TensorFlow's step with XLA.")] = False,
    step_from: options.StepFrom = None,
    reading: options.ReadOptions,
    max_idle: Annotated[
        str | None, flag("SHARE", "Exit 1 if any pipeline idles more than this, as 10% or 0.1.")
    ] = None,
    json: options.Json = None,
    verbose: Annotated[
        bool, Option("--verbose", help="Print every table and note, for each number of GPUs.")
    ] = False,
) -> None:
    """Check that input pipelines deliver the same data, then time how long GPUs wait for each."""
    began = monotonic()
    common.require_fork("compare")
    from feedbench.cli import running
    from feedbench.commands.compare import request as requests
    from feedbench.commands.compare.cluster import joining, launch
    from feedbench.commands.compare.run import Comparison
    from feedbench.commands.compare.stages import ranks
    from feedbench.report import files
    from feedbench.results import gates

    # These are checked before the other ranks are awaited and the data is read, which can be slow.
    requests.pipeline_specs(pipelines)
    reading.hints()
    counts = None if gpus is None else options.gpu_counts(gpus)
    require_duration("The timeout", each_row.timeout_s)
    idle_limit = options.share("--max-idle", max_idle)
    if idle_limit is not None and each_row.step_ms == 0:
        raise FeedbenchError("Flat out there is no idle time. Drop --max-idle or --step-ms 0.")
    if batch_size is not None and global_batch is not None:
        raise FeedbenchError("Give --batch-size for each GPU, or --global-batch, not both.")
    place = launch.from_environment(multi_worker=multi_worker)
    if not place and os.environ.get("TF_CONFIG"):
        common.say(_STRAY_TF_CONFIG)
    with joining.joined(place, each_row.timeout_s) if place else nullcontext() as team:
        follows = team is not None and team.launch.rank > 0
        if not follows:
            files.require_usable(json, "json", [data, reading.label_key, step_from])
        request = requests.Request(
            reading.workload(workload, data, batch_size, default="fcn5"),
            pipelines,
            gpus=counts,
            epochs=epochs,
            repeats=repeats,
            global_batch=global_batch,
            framework=framework,
            tensorflow_python=tensorflow_python,
            torch_python=torch_python,
            launch=place,
            xla=xla,
            step_from=step_from,
            **vars(each_row),
        )
        if team and follows:
            ranks.follow(request, team, common.say, common.typed_secrets())
            return
        run = Comparison(request, began, team)
        result = running.reported(run, json, verbose=verbose)
        has_failed = run.has_failed(result)
        if idle_limit is not None:
            common.say((gate := gates.of_rows(result, idle_limit)).text)
            has_failed |= gate.has_tripped
    raise Exit(common.ROW_FAILED if has_failed else 0)
