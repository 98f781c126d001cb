"""A Recording is the events of one process that matter, whichever profiler wrote them.

A trace can hold millions, so they are kept as packed rows of integers. Times are nanoseconds.
"""

from array import array
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from feedbench.timing.timeline import Array
from feedbench.traces import kernels
from feedbench.traces.activity import WorkKind

LOADER_MARK = "feedbench.loader"
UNLINKED = -1  # in place of a correlation id

Rows: TypeAlias = "array[int]"


class NotATrace(Exception):
    """A reader was given some other kind of file. The message is a clause that says why."""


class DamagedTrace(Exception):
    """A reader's file is cut short or corrupt. The message is a clause that says how."""


def _rows() -> Rows:
    return array("q")


def columns(rows: Rows, width: int) -> Array:
    return np.frombuffer(rows, np.int64).reshape(-1, width).T


@dataclass
class ThreadEvents:
    steps: Rows = field(default_factory=_rows)  # start, end, number
    calls: Rows = field(default_factory=_rows)  # of the GPU's driver: start, end, correlation id
    syncs: Rows = field(default_factory=_rows)  # start, end, as are the rest
    operators: Rows = field(default_factory=_rows)
    loads: Rows = field(default_factory=_rows)
    is_main: bool = False


@dataclass
class Recording:
    rank: int | None = None
    world_size: int | None = None
    process: int | None = None  # its id, where a file can hold several
    origin: int = 0  # what its times count from
    device_names: dict[int, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    lost_events: bool = False
    threads: defaultdict[Hashable, ThreadEvents] = field(
        default_factory=lambda: defaultdict(ThreadEvents)
    )
    # Waits for input that hold the step up whichever thread they are on: start, end.
    waits: Rows = field(default_factory=_rows)
    kernel_launches: Rows = field(default_factory=_rows)  # start, correlation id
    graph_captures: Rows = field(default_factory=_rows)  # when each began, and when it ended
    # For each device: start, end, correlation id, place in `names`.
    work: defaultdict[int, Rows] = field(default_factory=lambda: defaultdict(_rows))
    names: dict[str, int] = field(default_factory=dict)
    kinds: list[WorkKind] = field(default_factory=list)  # of each name

    def place(self, name: str, is_copy: bool) -> int:
        """Returns the place in `names` of a kernel or a copy, and adds it if it is new."""
        if (place := self.names.get(name)) is None:
            place = self.names[name] = len(self.names)
            self.kinds.append(WorkKind.COPY if is_copy else kernels.kind_of(name))
        return place
