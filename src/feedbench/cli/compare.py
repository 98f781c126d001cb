"""`feedbench compare`."""

from time import monotonic
from typing import Annotated

from typer import Option

from feedbench import names
from feedbench.cli import common, options

EXAMPLES = """Examples:

feedbench compare --pipelines feed_dict,datasets --gpus 4

feedbench compare --workload alexnet --data photos/ --batch-size 40

feedbench compare --pipelines dataloader:workers=2,my_input.py:build --json result.json
"""


def compare(
    pipelines: Annotated[str | None, Option(help=options.PIPELINES, show_default="all")] = None,
    workload: Annotated[
        str | None, Option(help=options.WORKLOAD, show_default="what fits --data, or fcn5")
    ] = None,
    data: options.Data = None,
    gpus: options.Gpus = "1",
    device: options.Device = None,
    step_ms: options.StepMs = None,
    batch_size: options.BatchSize = None,
    epochs: Annotated[
        int | None, Option(help="Timed epochs, after one of warm-up.", show_default="40+ steps")
    ] = None,
    repeats: Annotated[
        int | None, Option(help="Runs of each row.", show_default=str(names.DEFAULT_REPEATS))
    ] = None,
    budget: options.Budget = None,
    timeout: options.Timeout = names.DEFAULT_TIMEOUT_S,
    tile: options.Tile = True,
    in_flight: options.InFlight = 1,
    json: options.Json = None,
) -> None:
    """Check that input pipelines deliver the same data, then time how long GPUs wait for each."""
    began = monotonic()
    with common.plain_errors(), common.one_interrupt():
        from feedbench.cli.running import run_and_report
        from feedbench.report.files import require_writable
        from feedbench.runner import request as requests
        from feedbench.runner.comparison import Comparison
        from feedbench.workloads import catalog

        requests.pipeline_specs(pipelines)  # before the data is read, which can be slow
        counts = options.gpu_counts(gpus)
        if json:
            require_writable(json)
        request = requests.checked_request(
            catalog.workload(workload or catalog.fitting(data, "fcn5"), data, batch_size),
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
        run_and_report(Comparison(request, began), json)
