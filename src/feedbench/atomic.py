"""Writes a file so that a reader, or a crash, finds either all of it or what was there before."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path, *, durable: bool = False) -> Iterator[BinaryIO]:
    """Gives a file that takes the place of `path` if the block ends well.

    A `durable` one is on the disk first, or a power cut could leave the name on an empty file.
    """
    partial = path.with_name(f".feedbench-{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            with suppress(OSError):  # a file that was made private stays so
                shutil.copymode(path, partial)
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
