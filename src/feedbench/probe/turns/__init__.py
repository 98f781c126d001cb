"""The part of `feedbench tune -- COMMAND` that runs in the script. None of profile's hooks run.

A *variant* is one way to load the training batches. feedbench writes numbered *orders* into a
folder, and each rank carries them out in turn: it feeds the script a few of its next batches from
that variant, which is a *turn*, and adds the times to its *record*. So all ranks take the same
turns without a word between them.
"""

from __future__ import annotations

from typing import Any, NamedTuple, TypedDict

ORDER, RECORD = "order-{}.json", "record-{}.json"  # by number, and by process
WANTED = "loader.json"  # the key of the training loader, once an earlier run has found it
END = "end"  # a file that tells the script to stop

# The kinds of order: some steps, some steps from a buffer, and whole passes.
STEPS, CEILING, PASSES = "steps", "ceiling", "passes"


class Variant(NamedTuple):
    workers: int = 0
    prefetch: int = 2
    persistent: bool = False
    pin: bool = False
    fast: bool = False  # it is a feedbench.DataLoader
    cache: bool = False
    all_cores: bool = False  # each worker resets its affinity
    one_thread: bool = False  # for each library's pool of threads
    torch_threads: int = 0  # of the training process, unless it is 0


class Order(NamedTuple):
    variant: Variant
    kind: str
    count: int  # type: ignore[assignment]  # of steps, or of passes
    group: int = 1  # the batches that the script takes before it trains on them
    timeout_s: float = 0  # for a batch from a worker
    cores: tuple[int, ...] = ()  # all that workers may use
    home: str = ""  # for a cache


class Turn(TypedDict, total=False):
    """What an order measured. One that came to nothing has only `steps`, or also `failure`."""

    steps: int
    passes: int
    failure: str
    seconds: float  # for all the steps, with the workers' start and end, and without pauses
    step_s: float  # once the workers are in their stride
    once_s: float  # what only the first pass pays
    fill_s: float  # for each batch that is put in a cache
    pause_s: float  # such as for a checkpoint
    worker_cores: int  # that the workers may run on
    worker_load: float  # the share of its time that a worker's first thread computes
    pool_load: float  # the same for its other threads together
    batch_bytes: int
    batch_parts: int
    ways: list[str]
    spoils: bool  # it changed the dataset in a way that the script's workers would inherit


class Loader(TypedDict):
    """The training loader as the script made it."""

    key: str
    own: list[Any]  # a Variant
    lines: list[Any]  # the user's files and lines that made it, innermost first
    library: str | None  # the package that made it, if the user's line did not
    kind: str
    is_plain: bool  # its class is PyTorch's or feedbench's
    is_stream: bool
    shards: int | None  # of a stream that is known to share them out among workers
    batches: int | None
    holds: str | None  # what must not be copied into workers
    iterator: str | None  # the name of one that the dataset holds
    places: list[str]  # the arguments that its class takes by position
    refuses: list[str]  # those of PyTorch's class that it does not take
    for_workers: list[str]  # those that it was given, and that are an error with no workers
    lacks_feedbench: bool
    can_pin: bool
    pools: list[str]  # the variables that limit the pools of threads which are loaded
    torch_threads: int
    device: str
    main: str | None  # the file that is run first


class Record(TypedDict, total=False):
    backward_passes: int
    loaders_seen: int
    rank: int
    world: int
    group: int
    loader: Loader
    playing: int  # the last order that has begun
    turns: dict[str, Turn]
    steps: int
    passes: int
    longest_pass: int  # of those that are over
    between_s: float  # the mean time from one pass to the next
    is_rebuilt: bool  # the script makes its loader anew for a pass
    overwrites: bool  # a batch is written into the memory of the one before it
    overlaps: bool  # a pass went on after the script had opened another
    has_twin: bool  # its line makes another loader too
    has_odd_twin: bool  # for which the same workers may be wrong
    changed_in_pass: str  # a name in the dataset
    changed_between: str


def window(order: Order, is_stream: bool) -> tuple[int, int, int]:
    """Returns the steps before and after those that are steady, and the fewest for a turn.

    At first the workers start together, and at the end they have nothing left to prefetch. A
    stream has no such end, but may begin with batches that were prefetched.
    """
    workers = 0 if order.kind == CEILING else order.variant.workers
    ahead = workers * order.variant.prefetch
    head, tail = (workers + ahead, 0) if is_stream else (workers, ahead - workers)
    head = max(1, head)
    return head, tail, head + max(4, 2 * workers, 2 * order.group) + tail + 1
