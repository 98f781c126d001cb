"""A Recording is the events of one process that matter, whichever profiler wrote them.

A trace can hold millions, so they are rows of integers in a Spool. Times are nanoseconds.
"""

from collections import defaultdict
from collections.abc import Hashable

from feedbench.traces import kernels
from feedbench.traces.activity import WorkKind
from feedbench.traces.spool import Rows, Spool

LOADER_MARK = "feedbench.loader"
UNLINKED = -1  # in place of a correlation id
TOLERATED_LOSS = 0.01  # of the GPU's events: a launch can fail, and stopping cuts some short


class NotATrace(Exception):
    """A reader was given some other kind of file. The message is a clause that says why."""


class DamagedTrace(Exception):
    """A reader's file is cut short or corrupt. The message is a clause that says how."""


class ThreadEvents:
    def __init__(self, spool: Spool) -> None:
        self.steps = Rows(spool, 3)  # start, end, number
        self.calls = Rows(spool, 3)  # of the GPU's driver: start, end, correlation id
        self.syncs = Rows(spool, 2)  # start, end, as are the rest
        self.operators = Rows(spool, 2)
        self.loads = Rows(spool, 2)
        self.is_main = False


class Recording:
    def __init__(self, spool: Spool) -> None:
        self.spool = spool
        self.rank: int | None = None
        self.world_size: int | None = None
        self.process: int | None = None  # its id, where a file can hold several
        self.origin = 0  # what its times count from
        self.device_names: dict[int, str] = {}
        self.warnings: list[str] = []
        self.lost_events = False
        self.threads: dict[Hashable, ThreadEvents] = defaultdict(lambda: ThreadEvents(spool))
        # Waits for input that hold the step up whichever thread they are on: start, end.
        self.waits = Rows(spool, 2)
        self.kernel_launches = Rows(spool, 2)  # start, correlation id
        self.graph_captures: list[int] = []  # when each began, and when it ended
        # For each device: start, end, correlation id, place in `names`.
        self.work: dict[int, Rows] = defaultdict(lambda: Rows(spool, 4))
        self.names: dict[str, int] = {}
        self.kinds: list[WorkKind] = []  # of each name

    def place(self, name: str, is_copy: bool) -> int:
        """Returns the place in `names` of a kernel or a copy, and adds it if it is new."""
        if (place := self.names.get(name)) is None:
            place = self.names[name] = len(self.names)
            self.kinds.append(WorkKind.COPY if is_copy else kernels.kind_of(name))
        return place
