"""Reads a source's samples, or an evenly spread part of them, and tallies what they are like."""

import math
import os
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from time import monotonic
from typing import Any

import numpy as np

from feedbench.data import audio, scanning, screening, stored
from feedbench.data.encoded import EncodedSource
from feedbench.data.found import Bad, BadSample
from feedbench.data.rows import ArraySource, TextSource
from feedbench.data.source import Corpus, Source
from feedbench.data.span import Span
from feedbench.data.stored import Rows, StoredRows

PART_S, WHOLE_S = 3.0, 8.0  # a part gets the first, unless all would be done within the second
NATIVE_READERS = ("tf.data", "dali")
_HEADERS_KEPT, _BLOCK_BYTES, _TEXTS_A_BLOCK = 2048, 1 << 23, 20_000

Progress = Callable[[int, int], None]  # how many are done, and of how many
_Order = Callable[[int], Iterable[int]]  # of the numbers below a count


@dataclass
class Survey:
    checked: int = 0
    bad: dict[int, Bad] = field(default_factory=dict)  # by row
    sizes: dict[str, Any] = field(default_factory=lambda: defaultdict(lambda: array("d")))
    kinds: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    lowest: float = math.inf  # of an array's finite values
    highest: float = -math.inf
    not_finite: int = 0  # samples with a NaN or an infinity


def survey_of(source: Source | Corpus, check_all: bool, progress: Progress | None = None) -> Survey:
    survey, began, total = Survey(), monotonic(), len(source)
    order: _Order = range if check_all else spread
    if isinstance(source, EncodedSource):
        steps = _encoded(source, iter(order(total)), survey)
    elif isinstance(source, TextSource):
        steps = _texts(source.array, order, survey)
    else:
        assert isinstance(source, ArraySource | Corpus)
        rows = source.tokens if isinstance(source, Corpus) else source.array
        steps = _numbers(rows, order, survey)
    for count in steps:
        survey.checked += count
        if progress:
            progress(survey.checked, total)
        spent = monotonic() - began
        if not check_all and spent > PART_S and spent * total / survey.checked > WHOLE_S:
            break
    return survey


def spread(count: int) -> Iterator[int]:
    """Yields each number below `count`, in an order that covers them evenly wherever it is cut."""
    bits = max(1, (count - 1).bit_length())
    mirrored = (int(f"{number:0{bits}b}"[::-1], 2) for number in range(1 << bits))
    return (number for number in mirrored if number < count)


def _encoded(source: EncodedSource, rows: Iterator[int], survey: Survey) -> Iterator[int]:
    while some := list(islice(rows, _HEADERS_KEPT)):
        forgetful = replace(source, _headers={})
        for row, error in screening.verdicts(forgetful, some):
            if error is None:
                _tally(forgetful.sample(row), forgetful.header(row), survey)
            else:
                survey.bad[row] = error.bad
            yield 1


def _tally(sample: str | Span, header: Any, survey: Survey) -> None:
    size = sample.size if isinstance(sample, Span) else os.path.getsize(sample)  # noqa: PTH202
    survey.sizes["bytes"].append(size)
    if isinstance(header, audio.Header):
        survey.sizes["seconds"].append(header.samples / header.rate)
        survey.kinds["rates"][str(header.rate)] += 1
    else:
        survey.sizes["width"].append(header.width)
        survey.sizes["height"].append(header.height)
        survey.kinds["formats"][header.format] += 1
        survey.kinds["modes"][header.mode] += 1
    for reader in NATIVE_READERS:
        survey.kinds["reference_decoder"][reader] += reader not in header.native_readers


def _runs(count: int, length: int, order: _Order) -> Iterator[range]:
    runs = stored.runs(count, length)
    return (runs[at] for at in order(len(runs)))


def _texts(texts: Rows, order: _Order, survey: Survey) -> Iterator[int]:
    for run in _runs(len(texts), _TEXTS_A_BLOCK, order):
        block = texts[run.start : run.stop].tolist()
        survey.sizes["bytes"].extend(map(len, block))
        survey.sizes["words"].extend(len(text.split()) for text in block)
        yield len(run)


def _numbers(rows: Rows, order: _Order, survey: Survey) -> Iterator[int]:
    for run in _runs(len(rows), stored.rows_in_a_block(rows, _BLOCK_BYTES), order):
        damaged: dict[int, BadSample] = {}
        for values, not_finite, _ in scanning.blocks(rows, run, damaged):
            survey.not_finite += len(not_finite)
            if (finite := values[np.isfinite(values)] if not_finite else values).size:
                survey.lowest = min(survey.lowest, finite.min().item())
                survey.highest = max(survey.highest, finite.max().item())
        survey.bad |= {row: error.bad for row, error in damaged.items()}
        if isinstance(rows, StoredRows):
            rows.release()  # or every page that was read would count as this process's
        yield len(run)
