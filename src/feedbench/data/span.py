"""A run of bytes inside a file."""

import os
from typing import NamedTuple


class Span(NamedTuple):
    path: str
    offset: int = 0
    size: int = 0
    name: str = ""

    def __str__(self) -> str:
        return self.name

    def read(self) -> bytes:
        file = os.open(self.path, os.O_RDONLY)
        try:
            return os.pread(file, self.size, self.offset)
        finally:
            os.close(file)
