"""The options that the measuring commands share."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from feedbench import names
from feedbench.errors import FeedbenchError
from feedbench.workloads.named import WORKLOADS

if TYPE_CHECKING:
    from feedbench.data.found import Hints

PIPELINES = (
    f"Comma-separated, from {', '.join(names.PIPELINES)}. The datasets ones are tf.data. "
    "Settings follow colons (dataloader:workers=2); your own builder is FILE.py:FUNCTION."
)
DEFAULT_SET = "all but datasets_service"
GPUS = "Replicas, as 4 or 1,2,4. One is always measured."
WORKLOAD = f"{', '.join(WORKLOADS)}, or your own as FILE.py:FUNCTION."

Data = Annotated[
    str | None,
    Option(
        metavar="PATH",
        help="Images, text or audio, in any format that `feedbench data info` knows.",
        show_default="built-in generated data",
    ),
]


def _hint(metavar: str, text: str) -> Any:
    return Option(metavar=metavar, help=text)


Format = Annotated[str | None, _hint("NAME", f"One of {', '.join(names.FORMATS)}.")]
SampleKey = Annotated[
    str | None, _hint("KEY", "The column, array, feature or suffix that holds the samples.")
]
LabelKey = Annotated[str | None, _hint("KEY", "The one that holds the labels, or none.")]
Encoding = Annotated[str | None, _hint("NAME", "Of text files, such as latin-1.")]
ImageShape = Annotated[str | None, _hint("HxW[xC]", "Of flat rows of pixels, such as 32x32x3.")]
SkipBad = Annotated[
    bool,
    Option("--skip-bad", help="Leave unreadable samples out of every pipeline, and count them."),
]
Cold = Annotated[
    bool,
    Option("--cold", help="Keep the data out of the page cache, so that it is read from disk."),
]
SequenceLength = Annotated[
    int | None,
    Option(metavar="N", help="Tokens a sample, for text.", show_default="the workload's"),
]
Gpus = Annotated[str, Option(metavar="LIST", help=GPUS)]
Device = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help=f"{', '.join(names.DEVICES)}.",
        show_default="cuda where it works, or emulated",
    ),
]
StepMs = Annotated[
    float | None,
    Option(
        metavar="MS", help="The emulated step time; 0 is flat out.", show_default="the workload's"
    ),
]
BatchSize = Annotated[
    int | None, Option(metavar="N", help="For each GPU.", show_default="the workload's")
]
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
Tile = Annotated[bool, Option(help="Repeat a small dataset to fill 20 steps an epoch.")]
InFlight = Annotated[int, Option(metavar="N", help="2 lets eager loops run a step ahead.")]
Json = Annotated[Path | None, Option(metavar="FILE", help="Save the whole result.")]


def hints(
    format: str | None,
    sample_key: str | None,
    label_key: str | None,
    encoding: str | None,
    image_shape: str | None,
) -> "Hints":
    from feedbench.data.found import Hints

    sides = image_shape and re.fullmatch(r"\s*(\d+)[x,](\d+)(?:[x,](\d+))?\s*", image_shape.lower())
    if image_shape is not None and not sides:
        raise FeedbenchError(f"--image-shape takes sizes such as 32x32x3, not '{image_shape}'.")
    shape = tuple(int(side) for side in sides.groups() if side) if sides else None
    return Hints(format, sample_key, label_key, encoding, shape)


def gpu_counts(text: str) -> list[int]:
    try:
        return [int(part) for part in text.split(",")]
    except ValueError as error:
        raise FeedbenchError(f"--gpus takes counts such as 4 or 1,2,4, not '{text}'.") from error


def share(option: str, text: str | None) -> float | None:
    """Parses 10% or 0.1. A bare 5 is refused: were it 5%, then 0.5 would be in doubt."""
    if text is None:
        return None
    number = text.strip().removesuffix("%")
    try:
        fraction = float(number) / (100 if number != text.strip() else 1)
    except ValueError:
        fraction = -1
    if not 0 <= fraction < 1:
        raise FeedbenchError(f"{option} takes a share under 100%, as 10% or 0.1, not '{text}'.")
    return fraction
