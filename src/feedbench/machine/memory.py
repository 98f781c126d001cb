"""Memory as PSS, which counts a page that processes share once."""

from contextlib import suppress

import psutil


def tree_bytes(pid: int) -> int:
    """Of a process and all its descendants. Where there is no PSS, their unique memory."""
    total = 0
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.Error):
                memory = process.memory_full_info()
                total += getattr(memory, "pss", memory.uss)
    return total
