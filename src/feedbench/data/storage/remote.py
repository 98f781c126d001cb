"""Defines the RemoteFile, which reads one version of an object by ranges."""

import re
import uuid
from collections.abc import Callable, Iterable, Sized
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, ClassVar, TypeVar

from feedbench.data import states
from feedbench.data.storage import attempts
from feedbench.data.storage.attempts import CutShort, Status, StorageError
from feedbench.data.storage.file import File
from feedbench.data.storage.stores import Answer, Store
from feedbench.errors import FeedbenchError
from feedbench.report import masking
from feedbench.units import size_text

T = TypeVar("T")
_PIECE_BYTES, _MOST_COUNTED = 1 << 22, 5000


class NotInPlace(FeedbenchError):
    """Is raised for data in object storage that is sound, but is not read where it is."""


def needs_download(origin: str, files: Iterable[File], why: str) -> NotInPlace:
    """Returns an error with the size of a copy. Files that are being listed are not all awaited."""
    rest = iter(files)
    counted = islice(rest, len(files) if isinstance(files, Sized) else _MOST_COUNTED)
    size = size_text(sum(file.size for file in counted)) + " and more" * bool(next(rest, None))
    return NotInPlace(
        f"{origin} is not read where it is, since {why}. Give --download to copy its {size} to "
        "this host once."
    )


@dataclass(frozen=True)
class RemoteFile(File):
    """A RemoteFile gives the bytes of the version that was listed, or raises a StorageError."""

    is_remote: ClassVar[bool] = True

    version: str  # empty if a web server tells none
    signed: str = field(default="", repr=False)  # the URL, if it has more than `location` shows

    def state(self) -> str:
        query = self.signed and states.digest([masking.of_text(self.signed)])
        return f"{self.location} {self.size} {self.version or uuid.uuid4().hex} {query}"

    def read(self, offset: int, size: int) -> bytes:
        if (size := min(size, self.size - offset)) <= 0:
            return b""
        return self._asked(offset, size, lambda body: _exactly(body, size))

    def copy(self, write: Callable[[int, bytes], None]) -> None:
        """Gives `write` each piece of the object with its offset. A retry starts from 0 again."""

        def pieces(body: Any) -> None:
            for start in range(0, self.size, _PIECE_BYTES):
                write(start, _exactly(body, min(_PIECE_BYTES, self.size - start)))

        if self.size:
            self._asked(0, self.size, pieces)

    def _asked(self, offset: int, size: int, take: Callable[[Any], T]) -> T:
        url, span = self.signed or self.location, f"{offset}-{offset + size - 1}"

        def request(store: Store) -> T:
            answer = store.get(url, self.version, f"bytes={span}")
            with closing(answer.body):
                self._require(answer, span)
                return take(answer.body)

        return attempts.made(url, request)

    def _require(self, answer: Answer, span: str) -> None:
        """Raises unless the answer starts with this range, of an object of this size."""
        if answer.status not in (200, 206):
            raise Status(answer.status)
        is_as_stored = answer.headers.get("content-encoding", "identity") == "identity"
        whole = f"bytes 0-/{answer.headers.get('content-length', self.size * is_as_stored)}"
        sent = answer.headers.get("content-range", "") if answer.status == 206 else whole
        found = re.fullmatch(r"bytes (\d+)-\d*/(\d+)", sent)
        if found and is_as_stored and int(found[2]) != self.size:
            raise Status(412)
        if not found or not span.startswith(f"{found[1]}-") or int(found[2]) != self.size:
            raise StorageError(
                f"The server of {self} does not send the range of bytes that is asked for. "
                f"Give --download to copy it ({size_text(self.size)}) to this host once."
            )


def _exactly(body: Any, size: int) -> bytes:
    try:
        piece: bytes = body.read(size)
    except Exception as error:  # each library has its own classes
        raise CutShort("the connection broke again and again") from error
    if len(piece) != size:
        raise CutShort("its bytes were cut short again and again")
    return piece
