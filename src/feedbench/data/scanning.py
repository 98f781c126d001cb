"""Reads rows of an array around any damage, and tells which hold NaN or infinity."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from feedbench.data.found import BadSample
from feedbench.data.stored import Array, Rows, StoredRows

NOT_FINITE = "it holds NaN or infinity"


class BadRows(BadSample):
    """Is raised for a damaged part of a file. Reading an array raises no other BadSample."""

    places: range  # in the file, so not the rows of a selection


class Block(NamedTuple):
    values: Array  # a flat row for each
    not_finite: list[int]  # by their rows in the whole array
    finite: Array  # `values` without those


def blocks(array: Rows, rows: range | Array, damaged: dict[int, BadSample]) -> Iterator[Block]:
    """Yields those of the rows that can be read, in no order. The rest join `damaged`."""
    waiting = [rows]
    while waiting:
        if not len(some := waiting.pop()):
            continue
        try:
            values = array[some.start : some.stop] if isinstance(some, range) else array[some]
        except BadRows as error:
            assert isinstance(array, StoredRows)
            some = np.asarray(some)
            places = some if array.places is None else array.places[some]
            before, after = places < error.places.start, places >= error.places.stop
            lost = some[~before & ~after].tolist()
            assert lost, error
            damaged |= dict.fromkeys(lost, error.with_traceback(None))
            waiting += [some[before], some[after]]
        else:
            yield _checked(values.reshape(len(some), -1), some)


def _checked(values: Array, rows: range | Array) -> Block:
    is_finite: Any = np.isfinite(values).all(axis=1) if values.dtype.kind == "f" else np.True_
    if is_finite.all():
        return Block(values, [], values)
    return Block(values, np.asarray(rows)[~is_finite].tolist(), values[is_finite])
