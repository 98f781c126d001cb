"""A table's numbers in a scratch file. Which are pixels, and their type, show only at its end."""

from pathlib import Path
from typing import IO

import numpy as np

from feedbench.data.delimited import number_rows
from feedbench.data.delimited.tables import Table
from feedbench.data.found import Bad
from feedbench.data.stored import Array


class StagedNumbers:
    def __init__(
        self, table: Table, converters: number_rows.Converters, kept: list[int], scratch: IO[bytes]
    ) -> None:
        self.bad: list[Bad] = []
        self._scratch, self._blocks = scratch, 0
        self._peaks, self._are_bytes = np.full(table.width, -np.inf), np.ones(table.width, bool)
        parts = []
        for block in number_rows.blocks(table, converters, self.bad):
            narrow = block.clip(0, 255).astype(np.uint8)
            are_bytes = (narrow == block).all(axis=0)
            np.save(scratch, narrow if are_bytes.all() else block.astype(np.float32))
            self._blocks += 1
            self._are_bytes &= are_bytes
            self._peaks = np.maximum(self._peaks, block.max(axis=0))
            parts.append(block[:, kept])
        if not parts:
            raise table.no_rows(self.bad, "images")
        self.columns: dict[int, Array] = dict(zip(kept, np.concatenate(parts).T, strict=True))
        self.rows = sum(map(len, parts))

    def write(self, pixels: list[int], file: Path) -> str:
        """Those columns as a plain array, whose dtype it returns."""
        # Bytes would have 255 for white, which black-and-white images do not.
        are_bytes = self._are_bytes[pixels].all() and self._peaks[pixels].max() > 1
        dtype = "uint8" if are_bytes else "float32"
        self._scratch.seek(0)
        with file.open("wb") as written:
            for _ in range(self._blocks):
                written.write(np.load(self._scratch).take(pixels, axis=1).astype(dtype).tobytes())
        return dtype
