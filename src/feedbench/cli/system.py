"""What a command needs of the operating system."""

import os

from feedbench.errors import FeedbenchError


def require_fork(command: str) -> None:
    """Call it before importing what runs jobs or locks caches, which would fail less clearly."""
    if not hasattr(os, "fork"):
        raise FeedbenchError(
            f"`feedbench {command}` needs fork, which this system lacks. On Windows, run it in WSL."
        )
