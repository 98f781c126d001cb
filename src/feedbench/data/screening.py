"""Finds the samples that cannot be read, by reading them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, repeat

import numpy as np

from feedbench.data import blocks, scanning
from feedbench.data.found import Bad, BadSample
from feedbench.data.rows import ArraySource
from feedbench.data.source import Source
from feedbench.data.storage.in_flight import Pool
from feedbench.data.stored import StoredRows, rows_in_a_block
from feedbench.errors import FeedbenchError
from feedbench.machine.cores import usable_cores

_AT_ONCE, _BLOCKS_AT_ONCE = 64, 4
Verdicts = Iterator[tuple[int, BadSample | None]]


def needs_screening(source: Source) -> bool:
    """Returns whether a sample could be bad. No whole number or text in memory can."""
    if isinstance(source, ArraySource):
        return isinstance(source.array, StoredRows) or source.array.dtype.kind == "f"
    return True


def verdicts(source: Source, rows: Iterable[int]) -> Verdicts:
    """Yields each row with its error or None. It reads little ahead, so the caller may stop."""
    if isinstance(source, ArraySource):
        return _of_rows(source, iter(rows))
    return _of_samples(source, iter(rows))


def _of_samples(source: Source, remaining: Iterator[int]) -> Verdicts:
    with Pool(usable_cores()) as pool:
        for some in _chunks(source, remaining):
            held = source.prefetched(np.array(some))
            yield from zip(some, pool.map(_error_of, repeat(held), some), strict=True)


def _chunks(source: Source, remaining: Iterator[int]) -> Iterator[list[int]]:
    """Yields the rows a few at a time. A stream's come by blocks, so that each is read once."""
    if not source.needs_streaming:
        yield from iter(lambda: list(islice(remaining, _AT_ONCE)), [])
        return
    reads = blocks.reads(np.fromiter(remaining, np.int64), source.blocks)
    for start in range(0, len(reads), _BLOCKS_AT_ONCE):
        yield np.concatenate(reads[start : start + _BLOCKS_AT_ONCE]).tolist()


def _error_of(source: Source, row: int) -> BadSample | None:
    try:
        source.check(row)
    except BadSample as error:
        return error.with_traceback(None)
    return None


def _of_rows(source: ArraySource, remaining: Iterator[int]) -> Verdicts:
    at_once = rows_in_a_block(source.array)
    while some := list(islice(remaining, at_once)):
        errors: dict[int, BadSample] = {}
        for block in scanning.blocks(source.array, np.array(some), errors):
            errors |= {row: not_finite(source, row) for row in block.not_finite}
        yield from ((row, errors.get(row)) for row in some)
        if isinstance(source.array, StoredRows):
            source.array.release()  # or every page that was read would count as this process's


def not_finite(source: Source, row: int) -> BadSample:
    return BadSample.of(Bad(f"sample {row:,} of {source.origin}", scanning.NOT_FINITE))


def without_bad(source: Source) -> Source:
    """Returns the source without its bad samples, which are added to its `found.bad`."""
    errors = {row: error.bad for row, error in verdicts(source, range(len(source))) if error}
    if not errors:
        return source
    if len(errors) == len(source):
        raise none_readable(source, errors[0])
    kept = source.take(np.delete(np.arange(len(source)), list(errors)))
    return replace(kept, found=replace(kept.found, bad=(*kept.found.bad, *errors.values())))


def first_good(source: Source) -> int:
    """Returns the first row that can be read."""
    errors = []
    for row in range(min(len(source), _AT_ONCE)):
        if not (error := _error_of(source, row)):
            return row
        errors.append(error.bad)
    raise none_readable(source, errors[0])


def refusal(bad: Sequence[Bad]) -> FeedbenchError:
    """Returns the error that names the first of these bad samples."""
    more = f" `feedbench data info` lists all {len(bad):,} such samples." if bad[1:] else ""
    return FeedbenchError(f"{BadSample.of(bad[0])}{more}")


def none_readable(source: Source, first: Bad) -> FeedbenchError:
    return FeedbenchError(
        f"No sample of {source.origin} that was tried can be read. The first is {first.where}: "
        f"{first.cause.rstrip('.')}. Correct that."
    )
