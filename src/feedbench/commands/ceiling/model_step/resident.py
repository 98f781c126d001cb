"""This process's resident memory, which stands in for an allocator's figures on a CPU."""

import ctypes
import re
from contextlib import suppress
from pathlib import Path

_SELF = Path("/proc/self")


def now_and_most() -> tuple[int, int] | None:
    """The most is since the last call. None where the kernel does not keep it."""
    try:
        most = _status("VmHWM")
        with suppress(AttributeError):  # only glibc keeps freed pages, and can give them back
            ctypes.CDLL(None).malloc_trim(0)
        (_SELF / "clear_refs").write_text("5")
        return _status("VmRSS"), most
    except (OSError, IndexError):
        return None


def volunteer_for_oom_killer() -> None:
    """If memory runs out before the parent notices, this process goes and not the user's others."""
    with suppress(OSError):
        (_SELF / "oom_score_adj").write_text("1000")


def _status(key: str) -> int:
    return 1024 * int(re.findall(rf"{key}:\s*(\d+)", (_SELF / "status").read_text())[0])
