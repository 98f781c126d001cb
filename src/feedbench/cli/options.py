"""The options that the measuring commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

from feedbench import names
from feedbench.errors import FeedbenchError

PIPELINES = (
    f"Comma-separated, from {', '.join(names.PIPELINES)}. Settings follow colons "
    "(dataloader:workers=2); your own builder is FILE.py:FUNCTION."
)
DEFAULT_SET = "all but datasets_service"
GPUS = "Replicas, as 4 or 1,2,4. One is always measured."
WORKLOAD = f"{', '.join(names.WORKLOADS)}."

Data = Annotated[
    str | None,
    Option(
        metavar="PATH",
        help="MNIST IDX files for fcn5, class folders for alexnet, a DeepSpeech CSV for speech.",
        show_default="built-in generated data",
    ),
]
Gpus = Annotated[str, Option(help=GPUS)]
Device = Annotated[
    str | None,
    Option(help=f"{', '.join(names.DEVICES)}.", show_default="cuda, or emulated if no GPU"),
]
StepMs = Annotated[
    float | None,
    Option(help="The emulated step time; 0 is flat out.", show_default="the workload's"),
]
BatchSize = Annotated[int | None, Option(help="For each GPU.", show_default="the workload's")]
Budget = Annotated[
    float | None,
    Option(
        metavar="SECONDS",
        help="End within this time, by shorter epochs, then fewer repeats, then fewer rows.",
        show_default=f"aim for {names.DEFAULT_BUDGET_S}, but keep every row",
    ),
]
Timeout = Annotated[
    float, Option(metavar="SECONDS", help="Fail a pipeline that is silent this long.")
]
Tile = Annotated[bool, Option(help="Repeat a small source to fill 20 steps an epoch.")]
InFlight = Annotated[int, Option(help="2 lets eager loops run a step ahead.")]
Json = Annotated[Path | None, Option(metavar="FILE", help="Save the whole result.")]


def gpu_counts(text: str) -> list[int]:
    try:
        return [int(part) for part in text.split(",")]
    except ValueError as error:
        raise FeedbenchError(f"--gpus takes counts such as 4 or 1,2,4, not '{text}'.") from error
