"""Counts the bytes that a thread reads from files, against those that it delivers."""

from __future__ import annotations

import os
import sys
import threading
from typing import Any

from . import handlers

AMPLIFIED_FROM = 4
_FILES_KEPT = 4096

_listening: dict[int, Reads] = {}
_audited: list[bool] = []


def bytes_read() -> int | None:
    """From the page cache too. Only Linux tells."""
    try:
        counters = os.open("/proc/thread-self/io", os.O_RDONLY)
        try:
            return int(os.read(counters, 64).split()[1])
        finally:
            os.close(counters)
    except (OSError, ValueError, IndexError) as error:
        if handlers.raised(error):
            raise
        return None


def _audit(event: str, args: Any) -> None:
    if _listening and event == "open":
        with handlers.suppress(Exception):  # an exception here would stop the script's open
            _listening[threading.get_ident()].opened(args[0])


class Reads:
    def __init__(self) -> None:
        self._totals = dict.fromkeys(("read_bytes", "delivered_bytes", "seconds", "opens"), 0.0)
        self._files: dict[str, int] = {}
        self._before: int | None = None

    def begin(self) -> None:
        self._before = bytes_read()
        if _audited:
            _listening[threading.get_ident()] = self

    def opened(self, path: Any) -> None:
        if not isinstance(path, int) and len(self._files) < _FILES_KEPT:
            self._files[os.fsdecode(path)] = os.stat(path).st_size
            self._totals["opens"] += 1

    def end(self, delivered: int | None, seconds: float) -> None:
        _listening.pop(threading.get_ident(), None)
        after = bytes_read()
        if after is None or self._before is None or not delivered:
            return
        if not _audited and after - self._before > AMPLIFIED_FROM * delivered + 65536:
            # An audit hook cannot be removed, so only a suspect process gets one.
            _audited.append(True)
            sys.addaudithook(_audit)
            return
        self._totals["read_bytes"] += after - self._before
        self._totals["delivered_bytes"] += delivered
        self._totals["seconds"] += seconds

    def record(self) -> dict[str, Any]:
        sizes = list(self._files.values())
        return {**self._totals, "files": len(sizes), "file_bytes": sum(sizes)}
