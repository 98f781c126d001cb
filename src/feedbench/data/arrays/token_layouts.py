"""Tells where a shard's tokens start and how wide they are, from its header or else its bytes."""

import re
import struct
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from feedbench.data import limits
from feedbench.data.files import streams
from feedbench.data.storage.file import File

# llm.c's header is 256 int32s: a magic number, a version, the count of tokens, and zeros.
_LLM_C = {struct.pack("<i", 20240520): "<u2", struct.pack("<i", 20240801): "<u4"}
_LLM_C_BYTES = 1024
INDEX_MAGIC = b"MMIDIDX\0\0"
_INDEX = struct.Struct("<17xBQ8x")  # Megatron's dtype and count of sequences
_INDEX_DTYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}
_OTHER_DATA = re.compile(rb"PK\x03\x04|\x80[\x02-\x05][\x8a\x95c]|\xff\xfe")  # zip, pickle, UTF-16
_PIECES, _PIECE_BYTES, _FEWEST_BYTES, _COMMON_TOKENS = 8, 8192, 1024, 2048


class Layout(NamedTuple):
    dtype: np.dtype[Any]
    offset: int = 0
    promised: int | None = None  # the bytes of tokens, where a header counts them


def declared(file: File) -> Layout | None:
    """Returns the layout that llm.c's header or Megatron's index gives, or None for raw tokens."""
    path = Path(file.location)
    if (start := streams.head(path, 12))[:4] in _LLM_C:
        dtype = np.dtype(_LLM_C[start[:4]])
        return Layout(dtype, _LLM_C_BYTES, int.from_bytes(start[8:], "little") * dtype.itemsize)
    index = path.with_suffix(".idx")
    if not index.is_file() or streams.head(index, len(INDEX_MAGIC)) != INDEX_MAGIC:
        return None
    try:
        read = File.at(index).read
        code, count = _INDEX.unpack(read(0, _INDEX.size))
        # Each sequence's length follows, and then where each starts.
        (length,) = struct.unpack("<i", read(_INDEX.size + 4 * (count - 1), 4))
        (last,) = struct.unpack("<q", read(_INDEX.size + 4 * count + 8 * (count - 1), 8))
        dtype = np.dtype(_INDEX_DTYPES[code])
    except (struct.error, KeyError, OverflowError, OSError, ValueError) as error:
        raise streams.Damaged.of(index, "it is no whole index of integer tokens") from error
    return Layout(dtype, 0, last + length * dtype.itemsize)


def evident_bits(file: File) -> int | None:
    """Returns the width of raw tokens if the bytes leave no doubt. Any file could be 8-bit ones."""
    if file.size < _FEWEST_BYTES or _OTHER_DATA.match(file.read(0, 4)):
        return None
    step = max(_PIECE_BYTES, file.size // _PIECES // 8 * 8)
    some = b"".join(file.read(start, _PIECE_BYTES) for start in range(0, file.size, step))
    raw = np.frombuffer(some, np.uint8, len(some) // 8 * 8)
    # A token's upper half is smaller than its lower. Two tokens side by side are alike.
    for width in (8, 4, 2):
        lower, upper = (np.bincount(raw[at::width], minlength=256) for at in (0, width // 2))
        if np.cumsum(upper - lower).max() > lower.sum() / 4:
            break
    else:
        return None
    tokens = raw.view(f"<i{width}").astype(np.float64)
    if width == 2:  # a tokenizer's first numbers are common, as those of floats or sound are not
        fit = np.sign(tokens[np.abs(tokens) < _COMMON_TOKENS]).sum() > len(tokens) / 10
    else:
        fit = tokens.min() >= 0 and tokens.max() < limits.VOCABULARY
    # Offsets and measurements change little from one to the next.
    jump = np.abs(np.diff(tokens)).mean() > np.abs(tokens - tokens.mean()).mean() / 2
    return 8 * width if fit and jump else None
