"""Reads the data at a path, and works out what `data info` says of it."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np

from feedbench.commands.data.info.result import DataResult, Figures
from feedbench.commands.data.info.survey import Progress, Survey, survey_of
from feedbench.data import clip_lists, formats
from feedbench.data.found import Hints, nothing_readable
from feedbench.data.rows import ArraySource
from feedbench.data.source import Corpus, Source
from feedbench.data.stored import Array, Rows, StoredRows
from feedbench.report.printable import quoted
from feedbench.workloads import catalog


def info(path: str, hints: Hints, check_all: bool, progress: Progress | None) -> DataResult:
    source = formats.read(path, hints)
    survey = survey_of(source, check_all, progress)
    bad_rows = sorted(survey.bad)
    bad = (*source.found.bad, *(survey.bad[row] for row in bad_rows))
    if not (samples := len(source) - len(survey.bad)):
        raise nothing_readable(source.origin, bad)
    sizes = {name: _spread(np.asarray(values)) for name, values in survey.sizes.items()}
    labels = clip_lists.classes_of(source)
    if labels is None and isinstance(source, Source):
        sizes["characters"] = _spread(np.delete(source.labels.lengths, bad_rows))
    numbers = _numbers_of(source)
    workload = catalog.fitting(source)
    return DataResult(
        path=source.origin,
        format=source.found.format,
        kind=source.kind,
        samples=samples,
        classes=source.classes,
        by_class=[] if labels is None else _by_class(source, np.delete(labels, bad_rows)),
        listed=len(source) + len(source.found.bad),
        checked=survey.checked + len(source.found.bad),
        bytes=_bytes(source, sizes, samples, bad_rows),
        sizes=sizes,
        counts={name: dict(counts.most_common()) for name, counts in survey.kinds.items()},
        array=None if numbers is None else _array(numbers, survey),
        details=dict(source.found.details),
        notes=list(source.found.notes),
        unreadable=[each._asdict() for each in bad],
        workload=workload,
        next=_compare_command(workload, source.origin, hints, skip_bad=bool(bad)),
    )


def _compare_command(workload: str, path: str, hints: Hints, *, skip_bad: bool) -> str:
    words = ["feedbench", "compare", "--workload", workload, "--data", path]
    for name, value in asdict(hints).items():
        if value is not None:
            spelled = "x".join(map(str, value)) if isinstance(value, tuple) else value
            words += [f"--{name.replace('_', '-')}", *[str(spelled)] * (value is not True)]
    return " ".join(map(quoted, words + ["--skip-bad"] * skip_bad))


def _numbers_of(source: Source | Corpus) -> Rows | None:
    if isinstance(source, Corpus):
        return source.tokens
    return source.array if isinstance(source, ArraySource) and source.kind == "array" else None


def _by_class(source: Source | Corpus, given: Array) -> list[Figures]:
    if source.classes is None:
        return []
    labels, counts = np.unique(given, return_counts=True)
    count_of = dict(zip(labels.tolist(), counts.tolist(), strict=True))
    names = dict(enumerate(source.found.class_names)) or {label: str(label) for label in count_of}
    return [{"name": name, "samples": count_of.get(label, 0)} for label, name in names.items()]


def _bytes(source: Source | Corpus, sizes: Figures, samples: int, bad_rows: Sequence[int]) -> int:
    if (numbers := _numbers_of(source)) is not None:
        return int(numbers.nbytes) // len(numbers) * samples
    if isinstance(source, Source) and (source.blocks is not None or source.is_remote):  # indexed
        return source.take(np.delete(np.arange(len(source)), bad_rows)).stored_bytes()
    return round(sizes["bytes"]["mean"] * samples) if "bytes" in sizes else 0


def _spread(values: Array) -> Figures:
    figures = values.min(), np.median(values), values.mean(), values.max()
    numbers = dict(zip(("min", "median", "mean", "max"), map(float, figures), strict=True))
    return {name: int(each) if each.is_integer() else each for name, each in numbers.items()}


def _array(numbers: Rows, survey: Survey) -> Figures:
    has_values = survey.lowest <= survey.highest
    return {
        "shape": [int(side) for side in numbers.shape],
        "dtype": str(numbers.dtype),
        "min": survey.lowest if has_values else None,
        "max": survey.highest if has_values else None,
        "not_finite": survey.not_finite,
        "on_disk": isinstance(numbers, StoredRows),
    }
