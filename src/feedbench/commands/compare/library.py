"""`compare`, as the library offers it."""

import os
from collections.abc import Iterable
from time import monotonic

from feedbench.commands.compare.request import checked_request
from feedbench.commands.compare.result import Result
from feedbench.commands.compare.run import Comparison
from feedbench.names import DEFAULT_TIMEOUT_S
from feedbench.workloads.workload import Workload


def compare(
    work: Workload,
    pipelines: Iterable[str] | None = None,
    *,
    gpus: int | Iterable[int] = 1,
    device: str | None = None,
    step_ms: float | None = None,
    epochs: int | None = None,
    repeats: int | None = None,
    budget_s: float | None = None,
    timeout_s: float = DEFAULT_TIMEOUT_S,
    tile: bool = True,
    in_flight: int = 1,
    global_batch: int | None = None,
    framework: str | None = None,
    tensorflow_python: str | os.PathLike[str] | None = None,
    torch_python: str | os.PathLike[str] | None = None,
    cold: bool = False,
    xla: bool = False,
    step_from: str | os.PathLike[str] | None = None,
) -> Result:
    """Checks that the pipelines deliver the same data, then times each on the same model.

    The arguments are the options of `feedbench compare`. A pipeline that fails or differs is a
    row with that status, not an exception.
    """
    request = checked_request(
        work,
        pipelines,
        gpus=gpus,
        device=device,
        step_ms=step_ms,
        epochs=epochs,
        repeats=repeats,
        budget_s=budget_s,
        timeout_s=timeout_s,
        tile=tile,
        in_flight=in_flight,
        global_batch=global_batch,
        framework=framework,
        tensorflow_python=tensorflow_python,
        torch_python=torch_python,
        cold=cold,
        xla=xla,
        step_from=step_from,
    )
    return run_quietly(Comparison(request, began=monotonic()))


def run_quietly(comparison: Comparison) -> Result:
    try:
        return comparison.run(progress=lambda title: None)
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(f"The finished rows are in {comparison.saved}.")
        raise
