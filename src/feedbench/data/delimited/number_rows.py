"""Parses a table's rows as numbers, a block at a time, into a scratch file."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np

from feedbench.data.delimited.tables import Line, Table
from feedbench.data.stored import Array

# For the columns that hold no plain numbers. A negative result says that the label is missing.
Converters = Mapping[Any, Callable[[str], int]]
_BLOCK_CHARACTERS = 1 << 20
_LARGEST = float(np.finfo(np.float32).max)
_DECIMAL_COMMA = re.compile(r"[-+]?(0,\d+|\d+,(\d{1,2}|\d{4,}))([eE][-+]?\d+)?")  # not 1,234


def blocks(table: Table, converters: Converters) -> Iterator[Array]:
    """Yields the rows of a table that has a number in each cell."""
    cells = (cell for row in table.sample for cell in row.cells if "," in cell)
    point = "," if any(map(_DECIMAL_COMMA.fullmatch, cells)) else "."
    return (_parse(table, lines, converters, point) for lines in _batches(table))


def packed_blocks(table: Table, rows: Iterable[tuple[int, int, str]], due: int) -> Iterator[Array]:
    """Yields rows of a label's code and `due` pixels, from each line's number, code and cell."""

    def parsed() -> Iterator[Array]:
        for line, code, cell in rows:
            numbers = np.array([np.nan])
            with suppress(ValueError):
                numbers = np.loadtxt([f"{code} {cell}".replace("\n", " ")], comments=None, ndmin=1)
            if len(numbers) != due + 1 or not np.abs(numbers).max() <= _LARGEST:
                table.reject(line, f"its pixels are not {due:,} numbers, as those of most rows are")
            elif code < 0:
                table.reject(line, "it has no label")
            else:
                yield numbers

    unread = parsed()
    while block := list(islice(unread, _BLOCK_CHARACTERS // due + 1)):
        yield np.array(block)


def _batches(table: Table) -> Iterator[list[Line]]:
    lines, size = [], 0
    for number, text in table.lines():
        if text := text.rstrip(f" \n{table.dialect.delimiter}"):
            lines.append((number, text))
        if (size := size + len(text)) > _BLOCK_CHARACTERS:
            yield lines
            lines, size = [], 0
    if lines:
        yield lines


def _parse(table: Table, lines: list[Line], converters: Converters, point: str) -> Array:
    """Parses the lines with one call to NumPy, or one by one if any of them is bad."""
    texts = [text.replace(point, ".") for _, text in lines]
    whole = not any("." in text or "e" in text or "E" in text for text in texts)
    with suppress(ValueError):
        block = np.loadtxt(
            texts,
            np.int64 if whole else np.float64,  # whole numbers are parsed much faster
            comments=None,
            delimiter=table.dialect.delimiter,
            converters=converters or None,
            ndmin=2,
            quotechar='"',
        )
        is_sound = block.shape == (len(lines), table.width) and np.abs(block).max() <= _LARGEST
        if is_sound and (block[:, list(converters)] >= 0).all():
            return block
    rows = []
    for line, row in table.rows(lines):
        cells = [cell.replace(point, ".") for cell in row]
        numbers = np.array([converters.get(at, _number)(cell) for at, cell in enumerate(cells)])
        if len(wrong := np.flatnonzero(~(np.abs(numbers) <= _LARGEST))):
            held = f"holds '{row[wrong[0]][:20]}', not a number" if row[wrong[0]] else "is empty"
            table.reject(line, f"its column {wrong[0] + 1:,} {held}")
        elif (numbers[list(converters)] < 0).any():
            table.reject(line, "it has no label")
        else:
            rows.append(numbers)
    return np.array(rows)


def _number(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return np.nan


class StagedNumbers:
    """Holds a table's numbers on disk, since only its end shows the pixels and their type."""

    def __init__(
        self, table: Table, parsed: Iterable[Array], kept: list[int], scratch: IO[bytes]
    ) -> None:
        self._peaks, self._are_bytes, parts = np.array(-np.inf), np.array(True), []
        for block in filter(len, parsed):
            narrow = block.clip(0, 255).astype(np.uint8)
            are_bytes = (narrow == block).all(axis=0)
            np.save(scratch, narrow if are_bytes.all() else block.astype(np.float32))
            self._are_bytes = self._are_bytes & are_bytes
            self._peaks = np.maximum(self._peaks, block.max(axis=0))
            parts.append(block[:, kept])
        if not parts:
            raise table.no_rows("images")
        self.columns: dict[int, Array] = dict(zip(kept, np.concatenate(parts).T, strict=True))
        self.rows, self._blocks, self._scratch = sum(map(len, parts)), len(parts), scratch

    def are_all_bytes_below(self, most: int) -> Array:
        """Returns a mask of the columns that hold only whole numbers from 0 to below `most`."""
        mask: Array = self._are_bytes & (self._peaks < most)
        return mask

    def write(self, pixels: list[int], file: Path) -> str:
        """Writes the columns in `pixels` as a plain array, and returns its dtype."""
        # Bytes would have 255 for white, which black-and-white images do not.
        are_bytes = self._are_bytes[pixels].all() and self._peaks[pixels].max() > 1
        dtype = "uint8" if are_bytes else "float32"
        self._scratch.seek(0)
        with file.open("wb") as written:
            for _ in range(self._blocks):
                written.write(np.load(self._scratch).take(pixels, axis=1).astype(dtype).tobytes())
        return dtype
