"""Groups rows by the blocks that hold them, and chooses subsets that keep blocks whole."""

from collections.abc import Iterator

import numpy as np

from feedbench.data.stored import Array


def reads(rows: Array, blocks: Array | None) -> list[Array]:
    """Returns the rows in each block, rising, and the blocks in the order of their first rows.

    With no blocks, each row is a read of its own.
    """
    if blocks is None or not len(rows):
        return list(rows[:, None])
    _, firsts, of_each = np.unique(blocks[rows], return_index=True, return_inverse=True)
    order = np.lexsort((rows, firsts[of_each]))
    return np.split(rows[order], np.flatnonzero(np.diff(of_each[order])) + 1)


def edges(blocks: Array) -> Array:
    """Returns the row at which each block begins, and then the number of rows."""
    return np.append(np.flatnonzero(np.diff(blocks, prepend=-1)), len(blocks))


def subset(blocks: Array, count: int, pieces: int = 1) -> Array | None:
    """Returns `count` rising rows, which are whole blocks from all through the source.

    Blocks are cut short only to make at least `pieces` of them. It is None if they are too few.
    """
    bounds, longest, runs = edges(blocks).tolist(), -(-count // pieces), [np.arange(0)]
    for block in evenly(len(bounds) - 1):
        if not count:
            break
        runs.append(np.arange(bounds[block], bounds[block + 1])[: min(longest, count)])
        count -= len(runs[-1])
    return None if count else np.sort(np.concatenate(runs))


def evenly(count: int) -> Iterator[int]:
    """Yields each number below `count`, in an order that covers them evenly wherever it is cut."""
    bits = max(1, (count - 1).bit_length())
    mirrored = (int(f"{number:0{bits}b}"[::-1], 2) for number in range(1 << bits))
    return (number for number in mirrored if number < count)
