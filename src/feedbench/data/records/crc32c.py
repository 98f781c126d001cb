"""The checksum of TFRecord files, which the standard library lacks.

A CRC is linear: it is the XOR of what each byte contributes from its distance to the end. So
tables fold every 64 words into one at NumPy's speed, and fold the result again until one is left.
"""

from functools import cache

import numpy as np

from feedbench.data.stored import Array

_POLYNOMIAL = 0x82F63B78
_WORDS = 64
_PLACES = np.arange(4 * _WORDS) * 256  # of each byte's 256 entries in a table
_BLOCK_ROWS = 256  # so that the look-ups stay in the processor's cache


def masked(data: bytes) -> int:
    """As TFRecord stores it."""
    crc = crc32c(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def crc32c(data: bytes) -> int:
    message = data + bytes(4)
    folded = bytes(byte ^ 0xFF for byte in message[:4]) + message[4:]
    level = 0
    while len(folded) > 4:
        rows = np.frombuffer(bytes(-len(folded) % len(_PLACES)) + folded, np.uint8)
        rows, table = rows.reshape(-1, len(_PLACES)), _tables(level)[0]
        folded = b"".join(
            np.bitwise_xor.reduce(table.take(rows[at : at + _BLOCK_ROWS] + _PLACES), axis=1)
            .astype("<u4")
            .tobytes()
            for at in range(0, len(rows), _BLOCK_ROWS)
        )
        level += 1
    return int.from_bytes(folded, "little") ^ 0xFFFFFFFF


@cache
def _tables(level: int) -> tuple[Array, Array]:
    """The one that folds a row at this level, and the one that carries a word past such a row."""
    word = np.arange(256, dtype=np.uint32) << np.array([[0], [8], [16], [24]], np.uint32)
    if level:
        step = _tables(level - 1)[1]
    else:
        step = word
        for _ in range(32):
            step = step >> 1 ^ (step & 1) * np.uint32(_POLYNOMIAL)
    carried = [word]
    for _ in range(_WORDS):
        parts = [step[at][carried[-1] >> 8 * at & 0xFF] for at in range(4)]
        carried.append(np.bitwise_xor.reduce(parts))
    return np.concatenate(carried[-2::-1], axis=None), carried[-1]
