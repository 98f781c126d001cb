"""Carries a user's function or object to the processes and threads that run the pipelines."""

import io
import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import cloudpickle
import numpy as np

from feedbench.errors import FeedbenchError


class Portable:
    """Holds a user's function or object in pickled form, and gives out copies of it.

    It is packed before its first use, so a file that it opens when called stays behind. Copies
    share their arrays' memory, and are unpacked only where they are used.
    """

    def __init__(self, value: Any, role: str) -> None:
        self.role, self._buffers = role, list[Any]()
        try:
            packer = Packer(packed := io.BytesIO(), 5, self._buffers.append)
            packer.dump(value)
        except Exception as error:
            raise FeedbenchError(
                f"The workload's `{role}` cannot be sent to another process: {error}. Let it "
                "open its files, locks and connections when it is first called."
            ) from error
        self._packed, self._idle = packed.getvalue(), dict[int, list[Any]]()

    @cached_property
    def shared(self) -> Any:
        """Returns the one copy that all threads share."""
        return self.unused()

    @contextmanager
    def borrowed(self) -> Iterator[Any]:
        """Lends a copy that no other thread or process is using, as a DataLoader worker has."""
        idle = self._idle.setdefault(os.getpid(), [])
        try:
            copy = idle.pop()
        except IndexError:
            copy = self.unused()
        try:
            yield copy
        finally:
            idle.append(copy)

    def __call__(self, *arguments: Any) -> Any:
        with self.borrowed() as function:
            return function(*arguments)

    def array(self, *arguments: Any) -> Any:
        """Calls the function and copies its result, which may be a buffer that it reuses."""
        with self.borrowed() as function:
            return np.asarray(function(*arguments)).copy()

    def unused(self) -> Any:
        """Returns a new copy as it was packed, with its arrays as they are now."""
        return pickle.loads(self._packed, buffers=self._buffers)

    def __getstate__(self) -> dict[str, Any]:
        buffers = [np.frombuffer(pickle.PickleBuffer(b).raw(), np.uint8) for b in self._buffers]
        return {"role": self.role, "_packed": self._packed, "_buffers": buffers, "_idle": {}}


def place_in_file(array: Any) -> tuple[str, int] | None:
    """Returns the file and offset of a memory-mapped array's first value, or else None."""
    root = array
    while isinstance(getattr(root, "base", None), np.ndarray):
        root = root.base
    if not isinstance(root, np.memmap) or root.filename is None or root.mode == "c":
        return None
    return str(root.filename), root.offset + array.ctypes.data - root.ctypes.data


class Packer(cloudpickle.Pickler):
    """Pickles a function by its code, so a lambda will do, and a mapped array by its path."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.size and (place := place_in_file(value)):
            return _mapped, (*place, value.shape, value.dtype, value.strides)
        return super().reducer_override(value)


def _mapped(path: str, offset: int, shape: Any, dtype: Any, strides: Any) -> Any:
    return np.ndarray(shape, dtype, np.memmap(path, mode="r"), offset, strides)
