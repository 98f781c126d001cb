"""What a dataset starts from: the names of its files, and a checksum to compare between ranks."""

from __future__ import annotations

import zlib
from typing import Any

from . import tf_stages

_NAMES_KEPT, _ROWS_SUMMED = 2000, 16


def _tensors(dataset: Any) -> list[Any]:
    found: list[Any] = []
    left = [dataset]
    while left and len(found) < _NAMES_KEPT:
        dataset = tf_stages.unwrapped(left.pop())
        left += dataset._inputs()
        for each in (*getattr(dataset, "_tensors", ()), getattr(dataset, "_filenames", None)):
            if hasattr(each, "_variant_tensor"):
                left.append(each)
            elif hasattr(each, "dtype"):
                found.append(each)
    return found


def _spread(tensor: Any, count: int) -> list[Any]:
    """Values from all over a tensor, without copying the rest."""
    if hasattr(tensor, "_numpy") and tensor.shape.rank:
        tensor = tensor[:: 1 + tensor.shape[0] // count]
    value = tf_stages.constant(tensor)
    each = [value] if isinstance(value, bytes) else getattr(value, "flat", [])
    return list(each[:: 1 + len(each) // _NAMES_KEPT])


def names(dataset: Any) -> list[bytes]:
    strings = [each for each in _tensors(dataset) if each.dtype.name == "string"]
    return [name for each in strings for name in _spread(each, _NAMES_KEPT)][:_NAMES_KEPT]


def checksum(dataset: Any) -> int | None:
    """None for bare indices, which each rank may look up in data of its own."""
    tensors = [each for each in _tensors(dataset) if each.dtype.name not in ("variant", "resource")]
    if all(each.dtype.is_integer and (each.shape.rank or 0) < 2 for each in tensors):
        return None
    if not all(hasattr(each, "_numpy") and "GPU" not in each.device for each in tensors):
        return None
    parts = [(tuple(each.shape), _spread(each, _ROWS_SUMMED)) for each in tensors]
    return zlib.crc32(repr(parts).encode())
