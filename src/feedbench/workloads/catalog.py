"""The named workloads."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from feedbench.data import builtin, idx, image_folder, manifest
from feedbench.data.source import ArraySource, Source
from feedbench.errors import FeedbenchError, require_count, unknown_name
from feedbench.models import catalog as models
from feedbench.models.layers import Model
from feedbench.workloads import recipe
from feedbench.workloads.workload import Workload


@dataclass(frozen=True)
class Definition:
    read: Callable[[Path], Source]
    builtin: builtin.Builtin
    recipe: recipe.Recipe
    model: Callable[[tuple[Any, ...], int], Model]
    batch_size: int
    step_ms: float  # at `batch_size`
    published_by: str | None


WORKLOADS = {
    "fcn5": Definition(
        idx.read,
        builtin.DIGITS,
        recipe.Recipe(before_cache=(), after_cache=(recipe.Flatten(), recipe.ToFloat())),
        models.fcn5,
        batch_size=1024,
        step_ms=15.3,
        published_by="a GTX 1080 in dlbench",
    ),
    "alexnet": Definition(
        image_folder.read,
        builtin.PHOTOS,
        recipe.Recipe(
            before_cache=(recipe.DecodeImage(), recipe.ResizeAndCenterCrop(256)),
            after_cache=(recipe.RandomCrop(224), recipe.RandomFlip()),
        ),
        models.alexnet,
        batch_size=128,
        step_ms=81,
        published_by="a Titan X in convnet-benchmarks",
    ),
    "speech": Definition(
        manifest.read,
        builtin.CLIPS,
        recipe.Recipe(
            before_cache=(recipe.DecodeAudio(), recipe.Mfcc(26, window=512, step=320)),
            after_cache=(recipe.RandomTimeMask(),),
        ),
        models.speech,
        batch_size=32,
        step_ms=20,
        published_by=None,
    ),
}


def workload(
    name: str,
    data: str | os.PathLike[str] | None = None,
    batch_size: int | None = None,
    *,
    seed: int = 0,
) -> Workload:
    """The workload `name` on the files at `data`, or on built-in generated data.

    `batch_size` is for each GPU; the default is the one the workload was published with.
    """
    if name not in WORKLOADS:
        raise unknown_name("workload", str(name), WORKLOADS)
    definition = WORKLOADS[name]
    batch_size = definition.batch_size if batch_size is None else batch_size
    require_count("The batch size", batch_size)
    require_count("The seed", seed, minimum=0)
    source = definition.builtin.load() if data is None else definition.read(_existing(data))
    stored_shape = source.array.shape[1:] if isinstance(source, ArraySource) else ()
    shape = recipe.shape_after(definition.recipe.operations, stored_shape)
    model = definition.model(shape, source.classes)
    return Workload(name, int(batch_size), int(seed), source, definition.recipe, model)


def fitting(data: str | None, without_data: str) -> str:
    """The name of the workload that reads what is at `data`."""
    if data is None:
        return without_data
    path = _existing(data)
    names = [each.name for each in path.glob("[!.]*")] if path.is_dir() else [path.name]
    if any("ubyte" in name.lower() for name in names):
        return "fcn5"
    if not path.is_dir():
        return "speech" if path.suffix.lower() in (".csv", ".tsv") else "fcn5"
    # A folder of class folders often has a CSV of its own, so only a manifest's header counts.
    return "speech" if manifest.is_in(path) else "alexnet"


def default_step_ms(work: Workload) -> tuple[float, str]:
    """The step time to emulate, and where that figure comes from."""
    known = WORKLOADS[work.name]
    step_ms = known.step_ms * work.batch_size / known.batch_size
    if known.published_by is None:
        return step_ms, "assumed: none is published, so give your own with --step-ms"
    if work.batch_size == known.batch_size:
        return step_ms, f"published for {known.published_by}"
    return (
        step_ms,
        f"assumed: scaled from {known.step_ms:g} ms at batch {known.batch_size:,}, "
        f"published for {known.published_by}",
    )


def _existing(data: str | os.PathLike[str]) -> Path:
    path = Path(data).expanduser()
    try:
        path.stat()
    except OSError as error:
        raise FeedbenchError(
            f"Cannot open the data at {path}: {error.strerror}. "
            "Check the path, or leave it out to use built-in data."
        ) from error
    return path
