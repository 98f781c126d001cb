"""Loads the native kernel that decodes and resamples images, where it is built and can run."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from feedbench.data import _kernel as native
    from feedbench.data._kernel import Job as Job
    from feedbench.data._kernel import Side as Side

__all__ = ["native", "notes", "obstacle"]

obstacle = "FEEDBENCH_NO_KERNEL is set" if os.environ.get("FEEDBENCH_NO_KERNEL") else None
try:
    import feedbench.data._kernel as native
except ModuleNotFoundError:
    obstacle = "it was not built, which takes a C compiler and x86-64 when feedbench is installed"
except ImportError as error:
    obstacle = str(error)


def notes() -> list[str]:
    """Returns a sentence on why images are made without the kernel, if they are."""
    without = "feedbench's loaders run without their JPEG kernel, and so more slowly"
    return [f"{without}: {obstacle}."] if obstacle else []
