"""Finds the samples that cannot be read, by decoding them."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice

import numpy as np

from feedbench.data.found import Bad, BadSample
from feedbench.data.source import SampleSource
from feedbench.errors import FeedbenchError
from feedbench.machine.cores import usable_cores

_AT_ONCE = 64


def verdicts(source: SampleSource, rows: Iterable[int]) -> Iterator[tuple[int, BadSample | None]]:
    """In order, and not far ahead of the caller, who may stop at any time."""

    def verdict(row: int) -> tuple[int, BadSample | None]:
        try:
            source.check(row)
        except BadSample as error:
            return row, error.with_traceback(None)
        return row, None

    remaining = iter(rows)
    with ThreadPoolExecutor(usable_cores()) as pool:
        while some := list(islice(remaining, _AT_ONCE)):
            yield from pool.map(verdict, some)


def without_bad(source: SampleSource) -> SampleSource:
    """Those that it leaves out are added to its `found.bad`."""
    errors = {row: error.bad for row, error in verdicts(source, range(len(source))) if error}
    if not errors:
        return source
    if len(errors) == len(source):
        raise none_readable(source, errors[0])
    kept = source.take(np.delete(np.arange(len(source)), list(errors)))
    return replace(kept, found=replace(kept.found, bad=(*kept.found.bad, *errors.values())))


def first_good(source: SampleSource) -> int:
    errors = []
    for row in range(min(len(source), _AT_ONCE)):
        try:
            source.check(row)
        except BadSample as error:
            errors.append(error.bad)
        else:
            return row
    raise none_readable(source, errors[0])


def refusal(bad: Sequence[Bad]) -> FeedbenchError:
    more = f" `feedbench data info` lists all {len(bad):,} such samples." if bad[1:] else ""
    return FeedbenchError(f"{BadSample.of(bad[0])}{more}")


def none_readable(source: SampleSource, first: Bad) -> FeedbenchError:
    return FeedbenchError(
        f"No sample of {source.origin} that was tried can be read. The first is {first.where}: "
        f"{first.cause.rstrip('.')}. Correct that."
    )
