"""From a name and a path to a Workload."""

import os
from dataclasses import replace
from functools import partial

from feedbench.data import formats, screening
from feedbench.data.found import NO_HINTS, Hints
from feedbench.data.pixels import holds_images
from feedbench.data.source import ArraySource, Corpus, Source
from feedbench.errors import FeedbenchError, require_count, unknown_name
from feedbench.workloads import defining, named
from feedbench.workloads.named import WORKLOADS
from feedbench.workloads.workload import Workload

Data = str | os.PathLike[str] | None
_LONGEST_SEQUENCE = 1_000_000
_MOST_VALUES_FOR_FCN5 = 64 * 64 * 3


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
) -> Workload:
    """The workload `name`, or the one that fits, on the files at `data` or on built-in data.

    `batch_size` is for each GPU; the default is the one the workload was published with. The
    other keywords are the command's flags. `skip_bad` decodes every sample first.
    """
    hints = Hints(format, sample_key, label_key, encoding, image_shape)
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
    """Without the samples that the reader found bad. No other has been decoded yet."""
    for what, count in {"The batch size": batch_size, "The sequence length": length}.items():
        if count is not None:
            require_count(what, count)
    require_count("The seed", seed, minimum=0)
    if hints != NO_HINTS and (data is None or defining.names_a_file(name)):
        flag = next(key for key, value in vars(hints).items() if value is not None)
        raise FeedbenchError(
            f"--{flag.replace('_', '-')} is for data that feedbench reads. Give --data and a "
            "named workload, or leave it out."
        )
    if name is not None and defining.names_a_file(name):
        _require_length(name, None, length)
        work = defining.from_file(name, data)
        work = replace(work, seed=int(seed or work.seed))
    else:
        work = _named(name, data, length, hints, int(seed))
    if (bad := work.source.found.bad) and not skip_bad:
        raise screening.refusal(bad)
    return replace(work, batch_size=int(batch_size or work.batch_size), skips_bad=skip_bad)


def screened(work: Workload) -> Workload:
    if work.skips_bad and screening.needs_screening(work.source):
        return replace(work, source=screening.without_bad(work.source))
    return work


def fitting(data: Source | Corpus) -> str:
    """The name of the workload that suits this data."""
    kind = named.kind_of(data)
    if kind == named.ROWS and isinstance(data, ArraySource) and holds_images(data):
        is_large = data.array.nbytes / data.array.dtype.itemsize > _MOST_VALUES_FOR_FCN5 * len(data)
        kind = named.IMAGES if is_large else kind
    return next(name for name, each in WORKLOADS.items() if each.takes[0] == kind)


def default_step_ms(work: Workload) -> tuple[float, str]:
    """The step time to emulate, and where that figure comes from."""
    pace = work.pace
    step_ms = pace.step_ms * work.batch_size / pace.batch_size
    if pace.known_from is None:
        return step_ms, "assumed: none is published, so give your own with --step-ms"
    if work.batch_size == pace.batch_size:
        return step_ms, pace.known_from
    return (
        step_ms,
        f"assumed: scaled from {pace.step_ms:g} ms at batch {pace.batch_size:,}, {pace.known_from}",
    )


def _named(name: str | None, path: Data, length: int | None, hints: Hints, seed: int) -> Workload:
    if name is not None and name not in WORKLOADS:
        raise unknown_name("workload", str(name), [*WORKLOADS, "FILE.py:FUNCTION"])
    if name is not None:  # before the data is read, which can be slow
        _require_length(name, WORKLOADS[name].length, length)
    if path is None:
        data, training = WORKLOADS[name or "fcn5"].builtin.load(), None
    else:
        data, training = formats.with_training(path, hints)
    definition = WORKLOADS[name := name or fitting(data)]
    _require_length(name, definition.length, length)
    if (kind := named.kind_of(data)) not in definition.takes:
        raise FeedbenchError(
            f"{name} takes {' or '.join(definition.takes)}, and {data.origin} was read as {kind} "
            f"({data.found.format}). Use --workload {fitting(data)}, or another --format."
        )
    length = length or definition.length
    parts = (
        partial(definition.parts, training=training) if kind == named.TEXTS else definition.parts
    )
    source, recipe, model = parts(data, int(length)) if length else parts(data)
    pace = definition.pace_at(length)
    return Workload(name, pace.batch_size, seed, source, recipe, model, pace)


def _require_length(name: str, default: int | None, length: int | None) -> None:
    if length and default is None:
        with_one = " or ".join(name for name, each in WORKLOADS.items() if each.length)
        raise FeedbenchError(f"{name} has no sequence length. Leave it out, or use {with_one}.")
    if length and length > _LONGEST_SEQUENCE:
        raise FeedbenchError(f"Use a sequence length up to {_LONGEST_SEQUENCE:,}, not {length:,}.")
