"""Links a Recording's GPU work to the calls, threads and steps that launched it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from feedbench.timing.timeline import Array
from feedbench.traces.activity import Activity, HostTime, Intervals, WorkKind
from feedbench.traces.recording import TOLERATED_LOSS, UNLINKED, Recording, ThreadEvents
from feedbench.traces.spool import HIGHEST, LOWEST, Rows
from feedbench.units import plural

_MOST_UNMARKED = 0.1  # of the time
_HOUR_NS = 3600 * 10**9
# With no step marks, the main thread trains, and so does any that launches this share of what the
# busiest one does. A thread that only prepares batches launches far less.
_TRAINING_SHARE = 0.2


@dataclass
class _Thread:
    events: ThreadEvents
    launches: Rows  # the calls that queued GPU work: start, end
    kernels: int = 0  # how many of compute it launched


def activities(recording: Recording, file: str, rank: int) -> list[Activity]:
    """Returns an Activity for each GPU that did work."""
    spool, origin = recording.spool, recording.origin
    work = {
        device: timed
        for device in sorted(recording.work)
        if (timed := _timed(recording.work[device], recording.warnings))
    }
    recording.lost_events |= _lacks_kernels(recording, [*work.values()])
    threads = [_Thread(events, Rows(spool, 2)) for events in recording.threads.values()]
    numbers, marks, until = _steps(recording.threads.values())
    host = HostTime(Rows(spool, 2), Rows(spool, 2), Rows(spool, 2))
    kinds, found = np.array(recording.kinds, np.int8), []
    for device, rows in work.items():
        linked, running = Rows(spool, 4), {kind: Rows(spool, 2) for kind in WorkKind}
        first, ends = HIGHEST, np.full(len(marks) or 1, LOWEST)
        for start, end, link, name in rows.blocks():
            launched = _link(start, link, kinds[name] == WorkKind.COMPUTE, threads)
            step = np.searchsorted(marks[1:], launched, "right")
            first = min(first, start.min())
            np.maximum.at(ends, step, end)
            linked.extend(start + origin, end + origin, name, np.array(numbers or [0])[step])
            for kind, layer in running.items():
                _cover(layer, start[chosen := kinds[name] == kind], end[chosen], origin)
        used = np.flatnonzero(ends > LOWEST)
        found.append(
            Activity(
                file=file,
                rank=rank,
                device=device,
                device_name=recording.device_names.get(device),
                host=host,
                work=linked,
                running=running,
                names=tuple(recording.names),
                kinds=tuple(recording.kinds),
                steps=tuple(numbers[place] for place in used) if numbers else (None,),
                edges=np.maximum.accumulate(np.append(first, ends[used])) + origin,
            )
        )
    _fill(host, threads, recording)
    if numbers:
        _warn_if_unmarked(threads, marks[0], until, recording.warnings)
    return found


def _timed(work: Rows, warnings: list[str]) -> Rows:
    """Returns a GPU's work without the events whose time was lost.

    CUPTI leaves a time at 0 where it lost it, and one such event would stretch the span.
    """
    first = min(start.min(where=start != 0, initial=HIGHEST) for start, *_ in work.blocks())

    def is_lost(start: Array, end: Array, *_: Array) -> Array:
        return np.asarray((end < start) | ((start == 0) & (_HOUR_NS < first < HIGHEST)))

    if not (lost := sum(int(is_lost(*block).sum()) for block in work.blocks())):
        return work
    warnings.append(f"left out {plural(lost, 'GPU event')} with no valid time")
    timed = Rows(work.spool, 4)
    for block in work.blocks():
        timed.extend(*block[:, ~is_lost(*block)])
    return timed


def _steps(threads: Iterable[ThreadEvents]) -> tuple[list[int], Array, int]:
    """Returns the number and the start of each marked step in order, and the last one's end."""
    numbers: list[int] = []
    starts, until = [], 0
    for start, end, number in sorted(
        mark for thread in threads for block in thread.steps.blocks() for mark in block.T.tolist()
    ):
        if not (numbers and number == numbers[-1] and start < until):  # or it is marked twice
            numbers.append(number)
            starts.append(start)
            until = end
    return numbers, np.array(starts, np.int64), until


def _warn_if_unmarked(threads: list[_Thread], since: int, until: int, warnings: list[str]) -> None:
    """Warns if launches go on long before the steps or after, as where a whole run is recorded."""
    blocks = (block for thread in threads for block in thread.launches.blocks())
    if times := [int(each) for start, _ in blocks for each in (start.min(), start.max())]:
        first, last = min(times), max(times)
        if max(0, since - first) + max(0, last - until) > _MOST_UNMARKED * (last - first):
            warnings.append(
                f"over {_MOST_UNMARKED:.0%} of the time is before the first marked step or after "
                "the last, and counts in those two and in the totals. Record only steady steps, as "
                "with nsys --capture-range=cudaProfilerApi"
            )


def _link(start: Array, link: Array, is_compute: Array, threads: list[_Thread]) -> Array:
    """Returns when each GPU event was launched, and credits it to the thread that did so."""
    launched = start.copy()  # which stands where the launch was not recorded
    linked = np.flatnonzero(link != UNLINKED)
    for thread in (each for each in threads if each.events.calls):
        (called, returned, _), ours = thread.events.calls.looked_up(link[linked], 2)
        launched[linked[ours]] = called[ours]
        thread.launches.extend(called[ours], returned[ours])
        thread.kernels += int(is_compute[linked[ours]].sum())
    return launched


def _cover(layer: Rows, start: Array, end: Array, origin: int) -> None:
    if len(start):
        merged = Intervals.of(start, np.maximum(start, end))
        layer.extend(merged.start + origin, merged.end + origin)


def _fill(host: HostTime, threads: list[_Thread], recording: Recording) -> None:
    training = [thread for thread in threads if thread.events.steps]
    if not training:
        enough = _TRAINING_SHARE * max((thread.kernels for thread in threads), default=0)
        training = [each for each in threads if each.events.is_main or each.kernels >= enough]
    driving = [thread for thread in threads if thread.kernels or thread.events.steps]
    for layer, parts in (
        (host.loader, [recording.waits.blocks(), *(t.events.loads.blocks() for t in training)]),
        (host.sync, [thread.events.syncs.blocks() for thread in driving]),
        (host.launch, [_launching(thread) for thread in driving]),
    ):
        for start, end in (block for part in parts for block in part):
            _cover(layer, start, end, recording.origin)


def _launching(thread: _Thread) -> Iterator[Array]:
    """Yields the framework's operators that queued GPU work, and then the calls that did."""
    for operators in thread.events.operators.blocks():
        (start, end), has_call = operators, np.zeros(operators.shape[1], bool)
        for called, _ in thread.launches.blocks(start.min(), end.max(), 0, 0):
            times = np.sort(called)
            has_call |= np.searchsorted(times, end) > np.searchsorted(times, start)
        yield operators[:, has_call]
    yield from thread.launches.blocks()


def _lacks_kernels(recording: Recording, work: list[Rows]) -> bool:
    """Returns whether the profiler silently lost kernels, going by launches that ran nothing.

    `work` is each GPU's, in the columns of `Recording.work`.
    """
    launches = Rows(recording.spool, 2)  # start, and whether it ran anything
    since, until, longest_delay = HIGHEST, LOWEST, 0
    for called, ids in recording.kernel_launches.blocks():
        has_run = np.zeros(len(ids), bool)
        for (_, end, _, _), found in (rows.looked_up(ids, 2) for rows in work):
            has_run |= found
            longest_delay = (end - called)[found].max(initial=longest_delay)
        since, until = called[has_run].min(initial=since), called[has_run].max(initial=until)
        launches.extend(called, has_run)
    # A kernel that ran outside the recording is left out of it, and one stream may lag the others.
    last_end = max((block[1].max() for rows in work for block in rows.blocks()), default=0)
    expected = lost = 0
    for called, ran in launches.blocks(since, min(until, last_end - longest_delay), 0, 0):
        if captures := recording.graph_captures:  # in which a launch only adds to the graph
            ran = ran[(called < min(captures)) | (called > max(captures))]
        expected, lost = expected + len(ran), lost + int((ran == 0).sum())
    return lost > TOLERATED_LOSS * expected
