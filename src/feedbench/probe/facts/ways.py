"""Declares what is known of a loader that is `feedbench.DataLoader`."""

from __future__ import annotations

from typing import TypedDict

from . import SectionKey

# The innermost function of a place that one of the loader's own threads was seen at.
ON_ITS_THREADS = "feedbench.threads.wait"


class WaysFacts(TypedDict):
    loader: int
    used: list[str]  # as in its `ways`
    cache: bool  # was asked for


WAYS: SectionKey[list[WaysFacts]] = SectionKey("ways")
