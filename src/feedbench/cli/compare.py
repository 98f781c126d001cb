"""Defines the flags of `feedbench compare`."""

import os
from contextlib import nullcontext
from pathlib import Path
from time import monotonic
from typing import Annotated

from typer import Exit, Option

from feedbench import names
from feedbench.cli import common, options
from feedbench.errors import FeedbenchError, require_duration

EXAMPLES = """
feedbench compare --pipelines feed_dict,datasets --gpus 4
feedbench compare --workload alexnet --data photos/ --batch-size 40
feedbench compare --pipelines dataloader:workers=2,my_input.py:build --json result.json
feedbench compare --pipelines my_input.py:build --max-idle 10%
feedbench compare --gpus 2,4,8 --global-batch 1024 --framework torch
torchrun --nnodes 2 --nproc-per-node 4 ... -m feedbench compare
"""
_PYTHON = "An environment, or its Python, for {}'s jobs."
_STRAY_TF_CONFIG = (
    "TF_CONFIG is set, but this run is on one machine. To use it, add --multi-worker."
)


def compare(
    pipelines: Annotated[
        str | None, Option(metavar="LIST", help=options.PIPELINES, show_default=options.DEFAULT_SET)
    ] = None,
    workload: Annotated[
        str | None,
        Option(metavar="NAME", help=options.WORKLOAD, show_default="what fits --data, or fcn5"),
    ] = None,
    data: options.Data = None,
    gpus: Annotated[
        str | None, Option(metavar="LIST", help=options.GPUS, show_default="1, or all the ranks")
    ] = None,
    device: options.Device = None,
    step_ms: options.StepMs = None,
    batch_size: options.BatchSize = None,
    global_batch: Annotated[
        int | None, Option(metavar="N", help="One batch for all the GPUs to share: strong scaling.")
    ] = None,
    framework: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="tensorflow or torch: one model for all.",
            show_default="each pipeline's own",
        ),
    ] = None,
    tensorflow_python: Annotated[
        str | None, Option(metavar="PATH", help=_PYTHON.format("TensorFlow"))
    ] = None,
    torch_python: Annotated[
        str | None, Option(metavar="PATH", help=_PYTHON.format("PyTorch"))
    ] = None,
    multi_worker: Annotated[
        bool,
        Option(
            "--multi-worker",
            help="Be the worker that TF_CONFIG names. Across hosts, its server is open to all.",
        ),
    ] = False,
    epochs: Annotated[
        int | None,
        Option(metavar="N", help="Timed epochs, after one of warm-up.", show_default="1 s or more"),
    ] = None,
    repeats: Annotated[
        int | None,
        Option(metavar="N", help="Runs of each row.", show_default=str(names.DEFAULT_REPEATS)),
    ] = None,
    budget: options.Budget = None,
    timeout: options.Timeout = names.DEFAULT_TIMEOUT_S,
    tile: options.Tile = True,
    in_flight: options.InFlight = 1,
    xla: Annotated[bool, Option("--xla", help="Compile TensorFlow's step with XLA.")] = False,
    step_from: Annotated[
        Path | None,
        Option(metavar="FILE", help="Emulate the step that `feedbench ceiling --json` measured."),
    ] = None,
    sequence_length: options.SequenceLength = None,
    cold: options.Cold = False,
    skip_bad: options.SkipBad = False,
    format: options.Format = None,
    sample_key: options.SampleKey = None,
    label_key: options.LabelKey = None,
    encoding: options.Encoding = None,
    image_shape: options.ImageShape = None,
    max_idle: Annotated[
        str | None,
        Option(metavar="SHARE", help="Exit 1 if any pipeline idles more than this, as 10% or 0.1."),
    ] = None,
    json: options.Json = None,
    verbose: Annotated[
        bool, Option("--verbose", help="Print every table and note, for each number of GPUs.")
    ] = False,
) -> None:
    """Check that input pipelines deliver the same data, then time how long GPUs wait for each."""
    began = monotonic()
    with common.plain_errors(), common.one_interrupt():
        common.require_fork("compare")
        from feedbench.cli import running
        from feedbench.commands.compare import request as requests
        from feedbench.commands.compare.cluster import joining, launch
        from feedbench.commands.compare.run import Comparison
        from feedbench.commands.compare.stages import ranks
        from feedbench.report import files
        from feedbench.results import gates

        requests.pipeline_specs(pipelines)  # before the data is read, which can be slow
        hints = options.hints(format, sample_key, label_key, encoding, image_shape)
        counts = None if gpus is None else options.gpu_counts(gpus)
        require_duration("The timeout", timeout)
        idle_limit = options.share("--max-idle", max_idle)
        if idle_limit is not None and step_ms == 0:
            raise FeedbenchError("Flat out there is no idle time. Drop --max-idle or --step-ms 0.")
        if batch_size is not None and global_batch is not None:
            raise FeedbenchError("Give --batch-size for each GPU, or --global-batch, not both.")
        place = launch.from_environment(multi_worker=multi_worker)
        if not place and os.environ.get("TF_CONFIG"):
            common.say(_STRAY_TF_CONFIG)
        with joining.joined(place, timeout) if place else nullcontext() as team:
            follows = team is not None and team.launch.rank > 0
            if not follows:
                files.require_usable(json, "json", [data, label_key, step_from])
            request = requests.Request(
                running.read_workload(
                    workload, "fcn5", data, batch_size, sequence_length, hints, skip_bad
                ),
                pipelines,
                gpus=counts,
                device=device,
                step_ms=step_ms,
                epochs=epochs,
                repeats=repeats,
                budget_s=budget,
                timeout_s=timeout,
                tile=tile,
                in_flight=in_flight,
                global_batch=global_batch,
                framework=framework,
                tensorflow_python=tensorflow_python,
                torch_python=torch_python,
                launch=place,
                cold=cold,
                xla=xla,
                step_from=step_from,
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
