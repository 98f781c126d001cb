"""Declares the options that several commands share, alone or in groups, and parses their text."""

import re
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from feedbench import names
from feedbench.errors import FeedbenchError
from feedbench.workloads.named import WORKLOADS

if TYPE_CHECKING:
    from feedbench.data.found import Hints
    from feedbench.workloads.workload import Workload

_MOST_SCREENED_AT_ONCE = 20_000  # of more, a run decodes only the samples that it uses


def flag(metavar: str, help: str, default: str | bool = True) -> Any:
    """Returns an option that takes a value. `default` says in words what happens without it."""
    return Option(metavar=metavar, help=help, show_default=default)


def pipelines(default: str) -> Any:
    text = (
        f"Comma-separated, from {', '.join(names.PIPELINES)}. The datasets ones are tf.data. "
        "torchvision is the usual PyTorch input, and dataloader has feedbench's own decoder. "
        "Settings follow colons (dataloader:workers=2); your own builder is FILE.py:FUNCTION."
    )
    return flag("LIST", text, default)


def workload(default: str, metavar: str = "NAME") -> Any:
    text = f"{', '.join(WORKLOADS)}, or your own as FILE.py:FUNCTION."
    return flag(metavar, text, f"what fits --data, or {default}")


def gpus(default: str | bool = True) -> Any:
    return flag("LIST", "Replicas, as 4 or 1,2,4. One is always measured.", default)


_DATA = "Images, text or audio, in any format that `feedbench data info` knows."
_PYTHON = "An environment, or its Python, for {}'s jobs."
_OWN = "the workload's"

Data = Annotated[str | None, flag("PATH", _DATA, "built-in generated data")]
BatchSize = Annotated[int | None, flag("N", "For each GPU.", _OWN)]
StepMs = Annotated[float | None, flag("MS", "The emulated step time; 0 is flat out.", _OWN)]
StepFrom = Annotated[
    Path | None, flag("FILE", "Emulate the step that `feedbench ceiling --json` measured.")
]
Timeout = Annotated[
    float, Option("--timeout", metavar="SECONDS", help="Fail a pipeline that is silent this long.")
]
TensorFlowPython = Annotated[str | None, flag("PATH", _PYTHON.format("TensorFlow"))]
TorchPython = Annotated[str | None, flag("PATH", _PYTHON.format("PyTorch"))]
Json = Annotated[Path | None, flag("FILE", "Save the whole result.")]


@dataclass
class RunOptions:
    """How `compare` and `cache` run each row. The fields are keywords of their requests."""

    device: Annotated[
        str | None, flag("NAME", f"{', '.join(names.DEVICES)}.", "cuda where it works, or emulated")
    ] = None
    step_ms: StepMs = None
    budget_s: Annotated[
        float | None,
        Option(
            "--budget",
            metavar="SECONDS",
            help="End within this time, by shorter epochs, then fewer repeats, then fewer rows.",
            show_default=f"aim for {names.DEFAULT_BUDGET_S}, but keep every row",
        ),
    ] = None
    timeout_s: Timeout = names.DEFAULT_TIMEOUT_S
    tile: Annotated[bool, Option(help="Repeat a small dataset to fill 20 steps an epoch.")] = True
    in_flight: Annotated[int, flag("N", "2 lets eager loops run a step ahead.")] = 1
    cold: Annotated[
        bool,
        Option("--cold", help="Keep the data out of the page cache, so that it is read from disk."),
    ] = False


@dataclass
class FormatOptions:
    """What a user can say of the data where its files leave something open."""

    format: Annotated[str | None, flag("NAME", f"One of {', '.join(names.FORMATS)}.")] = None
    sample_key: Annotated[
        str | None, flag("KEY", "The column, array, feature or suffix that holds the samples.")
    ] = None
    label_key: Annotated[str | None, flag("KEY", "The one that holds the labels, or none.")] = None
    encoding: Annotated[str | None, flag("NAME", "Of text files, such as latin-1.")] = None
    image_shape: Annotated[
        str | None, flag("HxW[xC]", "Of flat rows of pixels, such as 32x32x3.")
    ] = None
    token_bits: Annotated[int | None, flag("N", "Of each token in a .bin: 8, 16, 32 or 64.")] = None
    download: Annotated[
        bool, Option("--download", help="Copy the data from object storage to this host first.")
    ] = False

    def hints(self) -> "Hints":
        from feedbench.data.found import Hints

        shape = None if self.image_shape is None else _image_shape(self.image_shape)
        given: dict[str, Any] = {each.name: getattr(self, each.name) for each in fields(Hints)}
        given.update(image_shape=shape, download=self.download or None)
        return Hints(**given)


@dataclass
class ReadOptions(FormatOptions):
    """How the data is made into a workload's samples."""

    sequence_length: Annotated[int | None, flag("N", "Tokens a sample, for text.", _OWN)] = None
    skip_bad: Annotated[
        bool,
        Option(
            "--skip-bad", help="Leave unreadable samples out of every pipeline, and count them."
        ),
    ] = False

    def workload(
        self, name: str | None, data: str | None, batch_size: int | None = None, *, default: str
    ) -> "Workload":
        """Reads the data. With no `name`, the workload is what fits it, or else the `default`."""
        from feedbench.workloads import catalog

        name = name or (default if data is None else None)
        work = catalog.unscreened(
            name, data, batch_size, self.sequence_length, self.hints(), skip_bad=self.skip_bad
        )
        return catalog.screened(work) if len(work) <= _MOST_SCREENED_AT_ONCE else work


def _image_shape(text: str) -> tuple[int, ...]:
    if not (sides := re.fullmatch(r"\s*(\d+)[x,](\d+)(?:[x,](\d+))?\s*", text.lower())):
        raise FeedbenchError(f"--image-shape takes sizes such as 32x32x3, not '{text}'.")
    return tuple(int(side) for side in sides.groups() if side)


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
