"""Makes a Workload from a name and a path.

A named workload has a *task*, which sets the kinds of data that it takes and its recipe.
"""

import math
import os
from dataclasses import replace
from typing import Any

from feedbench.data import builtin, formats, screening, windows
from feedbench.data.found import NO_HINTS, Hints
from feedbench.data.pixels import PixelSource, holds_images
from feedbench.data.rows import ArraySource
from feedbench.data.source import Corpus, Source
from feedbench.errors import FeedbenchError, require_count, unknown_name
from feedbench.models import catalog as models
from feedbench.models.layers import Model
from feedbench.workloads import recipe, users_file, words
from feedbench.workloads.named import WORKLOADS, NamedWorkload
from feedbench.workloads.recipe import Recipe
from feedbench.workloads.workload import Workload

Data = str | os.PathLike[str] | None
_LONGEST_SEQUENCE = 1_000_000
_MOST_VALUES_FOR_FCN5 = 64 * 64 * 3  # larger images suit a convolutional network better
_MOST_INPUTS_OF_FCN5 = 200_000  # each brings 2,048 weights

_KINDS = {
    "array": "an array",
    "image": "encoded images",
    "text": "labelled texts",
    "token": "a corpus",
    "clip": "audio clips",
}
# For each task: its built-in data, and the kinds of data that it takes, the best suited first.
_TASKS = {
    "rows": (builtin.DIGITS, ["array"]),
    "crops": (builtin.PHOTOS, ["image", "array"]),
    "resized crops": (builtin.PHOTOS, ["image", "array"]),
    "words": (builtin.SENTENCES, ["text"]),
    "characters": (builtin.CORPUS, ["token"]),
    "speech": (builtin.CLIPS, ["clip"]),
}


def workload(
    name: str | None = None,
    data: Data = None,
    batch_size: int | None = None,
    *,
    seed: int = 0,
    sequence_length: int | None = None,
    skip_bad: bool = False,
    format: str | None = None,
    sample_key: str | None = None,
    label_key: str | None = None,
    encoding: str | None = None,
    image_shape: tuple[int, ...] | None = None,
    token_bits: int | None = None,
    download: bool = False,
) -> Workload:
    """Returns the workload `name`, or the one that fits, on the files at `data` or built-in data.

    `batch_size` is for each GPU; the default is the one the workload was published with. The
    other keywords are the command's flags. `skip_bad` decodes every sample first.
    """
    hints = Hints(
        format, sample_key, label_key, encoding, image_shape, token_bits, download or None
    )
    work = unscreened(name, data, batch_size, sequence_length, hints, seed=seed, skip_bad=skip_bad)
    return screened(work)


def unscreened(
    name: str | None,
    data: Data,
    batch_size: int | None,
    length: int | None = None,
    hints: Hints = NO_HINTS,
    *,
    seed: int = 0,
    skip_bad: bool = False,
) -> Workload:
    """Returns a workload without decoding it, so only the reader's bad samples are left out."""
    for what, count in {"The batch size": batch_size, "The sequence length": length}.items():
        if count is not None:
            require_count(what, count)
    require_count("The seed", seed, minimum=0)
    if hints != NO_HINTS and (data is None or users_file.names_a_file(name)):
        flag = next(key for key, value in vars(hints).items() if value is not None)
        raise FeedbenchError(
            f"--{flag.replace('_', '-')} is for data that feedbench reads. Give --data and a "
            "named workload, or leave it out."
        )
    if name is not None and users_file.names_a_file(name):
        _require_length(name, None, length)
        work = users_file.from_file(name, data)
        work = replace(work, seed=int(seed or work.seed))
    else:
        work = _named(name, data, length, hints, int(seed))
    if (bad := work.source.found.bad) and not skip_bad:
        raise screening.refusal(bad)
    return replace(work, batch_size=int(batch_size or work.batch_size), skips_bad=skip_bad)


def screened(work: Workload) -> Workload:
    """Returns the workload without the samples that fail to decode, if it is to skip bad ones."""
    if work.skips_bad and screening.needs_screening(work.source):
        return replace(work, source=screening.without_bad(work.source))
    return work


def fitting(data: Source | Corpus) -> str:
    """Returns the name of the workload that suits this data."""
    kind: str = data.kind
    if kind == "array" and isinstance(data, ArraySource) and holds_images(data):
        is_large = data.array.nbytes / data.array.dtype.itemsize > _MOST_VALUES_FOR_FCN5 * len(data)
        kind = "image" if is_large else kind
    return next(name for name, each in WORKLOADS.items() if _takes(each)[0] == kind)


def _takes(entry: NamedWorkload) -> list[str]:
    return _TASKS[entry.task][1]


def _named(name: str | None, path: Data, length: int | None, hints: Hints, seed: int) -> Workload:
    if name is not None and name not in WORKLOADS:
        raise unknown_name("workload", str(name), [*WORKLOADS, "FILE.py:FUNCTION"])
    if name is not None:  # before the data is read, which can be slow
        _require_length(name, WORKLOADS[name].length, length)
    if path is None:
        built_in, _ = _TASKS[WORKLOADS[name or "fcn5"].task]
        data, training = built_in.load(), None
    else:
        data, training = formats.with_training(path, hints)
    entry = WORKLOADS[name := name or fitting(data)]
    _require_length(name, entry.length, length)
    if data.kind not in _takes(entry):
        takes = " or ".join(_KINDS[kind] for kind in _takes(entry))
        raise FeedbenchError(
            f"{name} takes {takes}, and {data.origin} was read as {_KINDS[data.kind]} "
            f"({data.found.format}). Use --workload {fitting(data)}, or another --format."
        )
    length = length or entry.length
    source, steps, model = _parts(entry, data, training, int(length or 0))
    step_time = entry.step_time_at(length)
    return Workload(name, step_time.batch_size, seed, source, steps, model, step_time)


def _parts(
    entry: NamedWorkload, data: Any, training: Any, length: int
) -> tuple[Source, Recipe, Model]:
    """Returns the source, recipe and model for a task. `training` is the data's training split."""
    describe, classes = getattr(models, entry.model), data.classes or 1
    match entry.task:
        case "rows":
            if (values := math.prod(data.array.shape[1:])) > _MOST_INPUTS_OF_FCN5:
                raise FeedbenchError(
                    f"fcn5 takes up to {_MOST_INPUTS_OF_FCN5:,} values a sample, and "
                    f"{data.origin} has {values:,}. Use --workload alexnet, with --image-shape if "
                    "its rows are flat."
                )
            steps = Recipe((), (recipe.Flatten(), recipe.ToFloat(data.full_scale)))
            return data, steps, describe((values,), classes)
        case "words":
            rule = recipe.Tokenize(words.vocabulary(training or data), length)
            tokens = recipe.FIRST_WORD + len(rule.vocabulary)
            return data, Recipe((rule,), ()), describe((length,), classes, tokens)
        case "characters":
            steps = Recipe((), (recipe.NextTokens(data.first),))
            return windows.cut(data, length), steps, describe((length,), data.classes)
        case "speech":
            features = (recipe.DecodeAudio(), recipe.Mfcc(26, window=512, step=320))
            steps = Recipe(features, (recipe.RandomTimeMask(),))
        case "crops":
            square = (recipe.DecodeImage(), recipe.ResizeAndCenterCrop(256))
            steps = Recipe(square, (recipe.RandomCrop(entry.crop), recipe.RandomFlip()))
        case "resized crops":
            patch = (recipe.RandomResizedCrop(entry.crop), recipe.RandomFlip())
            steps = Recipe((recipe.DecodeImage(),), patch)
    source = PixelSource.of(data) if data.kind == "array" else data
    return source, steps, describe(recipe.shape_after(steps.operations), classes)


def _require_length(name: str, default: int | None, length: int | None) -> None:
    if length and default is None:
        with_one = " or ".join(name for name, each in WORKLOADS.items() if each.length)
        raise FeedbenchError(f"{name} has no sequence length. Leave it out, or use {with_one}.")
    if length and length > _LONGEST_SEQUENCE:
        raise FeedbenchError(f"Use a sequence length up to {_LONGEST_SEQUENCE:,}, not {length:,}.")
