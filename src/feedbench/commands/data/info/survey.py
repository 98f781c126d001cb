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

from feedbench.data import audio, blocks, scanning, screening, stored
from feedbench.data.encoded import EncodedSource
from feedbench.data.found import Bad, BadSample
from feedbench.data.rows import ArraySource, TextSource
from feedbench.data.source import Corpus, Source
from feedbench.data.span import Encoded
from feedbench.data.stored import Rows, StoredRows

PART_S, WHOLE_S = 3.0, 8.0  # a part gets the first, unless all would be done within the second
NATIVE_READERS = ("tf.data", "dali")
_FETCHED = 128  # of the samples in object storage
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
    order: _Order = range if check_all else blocks.evenly
    if isinstance(source, EncodedSource):
        steps = _encoded(source, order, survey)
        if source.is_remote and not check_all:  # which would download it
            steps = islice(steps, _FETCHED)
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


def _encoded(source: EncodedSource, order: _Order, survey: Survey) -> Iterator[int]:
    for some in _rows_to_read(source, order):
        forgetful = replace(source, _headers={}).prefetched(np.array(some))
        for row, error in screening.verdicts(forgetful, some):
            if error is None:
                _tally(forgetful.encoded(row), forgetful.header(row), survey)
            else:
                survey.bad[row] = error.bad
            yield 1


def _rows_to_read(source: EncodedSource, order: _Order) -> Iterator[list[int]]:
    """Yields the rows some at a time. A stream's come by blocks, so that each is read once."""
    if source.needs_streaming and source.blocks is not None:
        bounds = blocks.edges(source.blocks).tolist()
        return (list(range(bounds[at], bounds[at + 1])) for at in order(len(bounds) - 1))
    rows, at_once = iter(order(len(source))), _FETCHED if source.is_remote else _HEADERS_KEPT
    return iter(lambda: list(islice(rows, at_once)), [])


def _tally(sample: str | Encoded, header: Any, survey: Survey) -> None:
    size = os.path.getsize(sample) if isinstance(sample, str) else len(sample.read())  # noqa: PTH202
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
