"""Links a Recording's GPU work to the calls, threads and steps that launched it."""

from collections.abc import Iterable, Iterator

import numpy as np

from feedbench.timing.timeline import Array
from feedbench.traces.activity import Activity, HostTime, Intervals, WorkKind
from feedbench.traces.recording import UNLINKED, Recording, Rows, ThreadEvents, columns
from feedbench.units import plural

_TOLERATED_SHARE = 0.01  # a launch that fails also runs nothing
_HOUR_NS = 3600 * 10**9
# With no step marks, the main thread trains, and so does any that launches this share of what the
# busiest one does. A thread that only prepares batches launches far less.
_TRAINING_SHARE = 0.2


def activities(recording: Recording, file: str, rank: int) -> list[Activity]:
    """Returns an Activity for each GPU that did work, and empties the recording to save memory."""
    threads = list(recording.threads.values())
    recording.threads.clear()
    kinds = np.array(recording.kinds, np.int8)
    work = {
        device: timed
        for device in sorted(recording.work)
        if (timed := _timed(recording.work.pop(device), recording.warnings)).size
    }
    if not work:
        return []
    recording.lost_events |= _lacks_kernels(recording, work.values())
    del recording.kernel_launches[:]
    numbers, marks = _steps(threads)
    step, computing, launching = _link(work, kinds, threads, marks)
    host = _host(threads, computing, launching, recording)
    found = []
    for device, (start, end, _, name) in work.items():
        used = np.bincount(step[device], minlength=1) > 0
        steps = tuple(numbers[place] for place in np.flatnonzero(used)) if numbers else (None,)
        found.append(
            Activity(
                file=file,
                rank=rank,
                device=device,
                device_name=recording.device_names.get(device),
                host=host,
                start=start + recording.origin,
                end=end + recording.origin,
                kind=kinds[name],
                name=name.astype(np.int32),
                step=(used.cumsum(dtype=np.int32) - 1)[step[device]],
                names=tuple(recording.names),
                steps=steps,
            )
        )
    return found


def _timed(rows: Rows, warnings: list[str]) -> Array:
    """Returns a GPU's work in columns, without the events whose time was lost.

    CUPTI leaves a time at 0 where it lost it, and one such event would stretch the span.
    """
    work = columns(rows, 4)
    start, end = work[:2]
    lost = end < start
    if start.max() > _HOUR_NS and start.min(where=start != 0, initial=start.max()) > _HOUR_NS:
        lost |= start == 0
    if not lost.any():
        return work
    warnings.append(f"left out {plural(int(lost.sum()), 'GPU event')} with no valid time")
    return work[:, ~lost]


def _steps(threads: list[ThreadEvents]) -> tuple[list[int], Array]:
    """Returns the number and the start of each marked step, in order of time."""
    numbers: list[int] = []
    starts, until = [], 0
    for start, end, number in sorted(
        mark for thread in threads for mark in columns(thread.steps, 3).T.tolist()
    ):
        if not (numbers and number == numbers[-1] and start < until):  # or it is marked twice
            numbers.append(number)
            starts.append(start)
            until = end
    return numbers, np.array(starts, np.int64)


def _link(
    work: dict[int, Array], kinds: Array, threads: list[ThreadEvents], marks: Array
) -> tuple[dict[int, Array], list[int], list[Array]]:
    """Returns each GPU event's step, and each thread's count of kernels and its launching calls."""

    def step_at(times: Array) -> Array:
        return np.searchsorted(marks[1:], times, "right").astype(np.int32)

    steps, computing = {}, [0] * len(threads)
    launching = [np.zeros(len(thread.calls) // 3, bool) for thread in threads]
    for device, (start, _, correlation, name) in work.items():
        step = steps[device] = step_at(start)  # which stands where the launch was not recorded
        for number, thread in enumerate(threads):
            called, _, ids = columns(thread.calls, 3)
            if not len(ids):
                continue
            call, ours = _looked_up(correlation, ids)
            ours &= correlation != UNLINKED
            call = call[ours]
            step[ours] = step_at(called[call])
            launching[number][call] = True
            computing[number] += int((ours & (kinds[name] == WorkKind.COMPUTE)).sum())
    return steps, computing, launching


def _looked_up(ids: Array, among: Array) -> tuple[Array, Array]:
    """Returns each id's place in `among`, and whether it is there at all."""
    order = np.argsort(among, kind="stable")
    places = order.take(np.searchsorted(among, ids, sorter=order), mode="clip")
    return places, among[places] == ids


def _host(
    threads: list[ThreadEvents], computing: list[int], launching: list[Array], recording: Recording
) -> HostTime:
    def joined(parts: Iterable[Array]) -> Intervals:
        whole = Intervals.of()
        for start, end in parts:
            whole |= Intervals.of(start, np.maximum(start, end))
        return Intervals(whole.start + recording.origin, whole.end + recording.origin)

    training = [thread for thread in threads if thread.steps]
    if not training:
        enough = _TRAINING_SHARE * max(computing, default=0)
        counts = zip(threads, computing, strict=True)
        training = [thread for thread, count in counts if thread.is_main or count >= enough]
    driving = [
        (thread, launched)
        for thread, count, launched in zip(threads, computing, launching, strict=True)
        if count or thread.steps
    ]
    return HostTime(
        loader=joined(columns(rows, 2) for rows in (recording.waits, *(t.loads for t in training))),
        sync=joined(columns(thread.syncs, 2) for thread, _ in driving),
        launch=joined(part for each in driving for part in _launches(*each)),
    )


def _launches(thread: ThreadEvents, launched: Array) -> Iterator[Array]:
    """Yields the framework's operators that queued GPU work, and then the calls that did."""
    calls, operators = columns(thread.calls, 3), columns(thread.operators, 2)
    times = np.sort(calls[0, launched])
    calls_inside = np.searchsorted(times, operators[1]) > np.searchsorted(times, operators[0])
    yield operators[:, calls_inside]
    yield calls[:2, launched]


def _lacks_kernels(recording: Recording, work: Iterable[Array]) -> bool:
    """Returns whether the profiler silently lost kernels, going by launches that ran nothing.

    `work` is each GPU's, in the columns of `Recording.work`.
    """
    called, ids = columns(recording.kernel_launches, 2)
    has_run, last_end, longest_delay = np.zeros(len(ids), bool), 0, 0
    for _, end, links, _ in work:
        event, found = _looked_up(ids, links)
        has_run |= found
        last_end = max(last_end, end.max())
        longest_delay = max(longest_delay, (end[event] - called)[found].max(initial=0))
    if not has_run.any():
        return False
    # A kernel that ran outside the recording is left out of it, and one stream may lag the others.
    until = min(called[has_run].max(), last_end - longest_delay)
    expected = (called >= called[has_run].min()) & (called <= until)
    if captures := recording.graph_captures:  # in which a launch only adds to the graph
        expected &= (called < min(captures)) | (called > max(captures))
    return bool((expected & ~has_run).sum() > _TOLERATED_SHARE * expected.sum())
