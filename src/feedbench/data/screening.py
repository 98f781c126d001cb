"""Finds the samples that cannot be read, by decoding them."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from feedbench.data.found import BadSample
from feedbench.data.source import EncodedSource
from feedbench.machine.cores import usable_cores

_AT_ONCE = 64


def verdicts(source: EncodedSource, rows: Iterable[int]) -> Iterator[tuple[int, BadSample | None]]:
    """In order, and not far ahead of the caller, who may stop at any time."""

    def verdict(row: int) -> tuple[int, BadSample | None]:
        try:
            source.header(row)
            source.decode(row)
        except BadSample as error:
            return row, error.with_traceback(None)
        return row, None

    remaining = iter(rows)
    with ThreadPoolExecutor(usable_cores()) as pool:
        while some := list(islice(remaining, _AT_ONCE)):
            yield from pool.map(verdict, some)
