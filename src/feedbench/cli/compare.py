"""`feedbench compare`."""

from pathlib import Path
from time import monotonic
from typing import Annotated

import typer
from typer import Option

from feedbench.cli import common
from feedbench.devices.choice import KINDS
from feedbench.errors import FeedbenchError
from feedbench.pipelines._registry import STOCK
from feedbench.report import terminal
from feedbench.report.result import require_writable
from feedbench.runner import request as requests
from feedbench.runner.comparison import Comparison
from feedbench.workloads import catalog

EXAMPLES = """Examples:

feedbench compare --pipelines feed_dict,datasets --gpus 4

feedbench compare --workload alexnet --data photos/ --batch-size 40

feedbench compare --pipelines dataloader:workers=2,my_input.py:build --json result.json
"""
_PIPELINES = (
    f"Comma-separated, from {', '.join(STOCK)}. Settings follow colons (dataloader:workers=2); "
    "your own builder is FILE.py:FUNCTION."
)


def compare(
    pipelines: Annotated[str | None, Option(help=_PIPELINES, show_default="all")] = None,
    workload: Annotated[str, Option(help=f"{' or '.join(catalog.WORKLOADS)}.")] = "fcn5",
    data: Annotated[
        str | None,
        Option(
            metavar="PATH",
            help="MNIST IDX files for fcn5, a folder of class folders for alexnet.",
            show_default="built-in generated data",
        ),
    ] = None,
    gpus: Annotated[str, Option(help="Replicas, as 4 or 1,2,4. One is always measured.")] = "1",
    device: Annotated[
        str | None, Option(help=f"{', '.join(KINDS)}.", show_default="cuda, or emulated if no GPU")
    ] = None,
    step_ms: Annotated[
        float | None,
        Option(help="The emulated step time; 0 is flat out.", show_default="as published"),
    ] = None,
    batch_size: Annotated[
        int | None, Option(help="For each GPU.", show_default="the workload's")
    ] = None,
    epochs: Annotated[
        int | None, Option(help="Timed epochs, after one of warm-up.", show_default="40+ steps")
    ] = None,
    repeats: Annotated[
        int | None,
        Option(help="Runs of each row.", show_default=str(requests.DEFAULT_REPEATS)),
    ] = None,
    budget: Annotated[
        float | None,
        Option(
            metavar="SECONDS",
            help="End within this time, by shorter epochs, then fewer repeats, then fewer rows.",
            show_default=f"aim for {requests.DEFAULT_BUDGET_S}, but keep every row",
        ),
    ] = None,
    timeout: Annotated[
        float, Option(metavar="SECONDS", help="Fail a pipeline that is silent this long.")
    ] = requests.DEFAULT_TIMEOUT_S,
    tile: Annotated[bool, Option(help="Repeat a small source to fill 20 steps an epoch.")] = True,
    in_flight: Annotated[int, Option(help="2 lets eager loops run a step ahead.")] = 1,
    json: Annotated[Path | None, Option(metavar="FILE", help="Save the whole result.")] = None,
) -> None:
    """Check that input pipelines deliver the same data, then time how long GPUs wait for each."""
    began = monotonic()
    with common.plain_errors(), common.one_interrupt():
        requests.pipeline_specs(pipelines)  # before the data is read, which can be slow
        counts = _counts(gpus)
        if json:
            require_writable(json)
        request = requests.checked_request(
            catalog.workload(workload, data, batch_size),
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
        )
        comparison = Comparison(request, began)
        try:
            heading = terminal.banner(vars(request.device), request.machine)
            with common.progress(began, heading) as progress:
                result = comparison.run(progress)
        except KeyboardInterrupt:
            result = comparison.result()
            common.say("Interrupted.")
        try:
            if json:
                result.save(json)
        finally:
            terminal.show(result, common.results_console())
            common.say(f"\nResult: {comparison.saved}\nFramework output: {comparison.log}")
    if not result.run["finished"]:
        raise typer.Exit(common.INTERRUPTED)
    statuses = {row.status for row in result.rows}
    if statuses & {"failed", "different"} or "ok" not in statuses:
        raise typer.Exit(common.ROW_FAILED)


def _counts(text: str) -> list[int]:
    try:
        return [int(part) for part in text.split(",")]
    except ValueError as error:
        raise FeedbenchError(f"--gpus takes counts such as 4 or 1,2,4, not '{text}'.") from error
