"""Links a Recording's GPU work to the calls, threads and steps that launched it."""

from collections.abc import Iterable

import numpy as np

from feedbench.timing.activity import Activity, Host, Kind
from feedbench.timing.intervals import Array, Intervals
from feedbench.traces import losses
from feedbench.traces.recording import UNLINKED, Recording, Rows, Thread, columns
from feedbench.units import plural

_HOUR_NS = 3600 * 10**9
# With no step marks, the main thread trains, and so does any that launches this share of what the
# busiest one does. A thread that only prepares batches launches far less.
_TRAINING_SHARE = 0.2


def activities(recording: Recording, file: str, rank: int) -> list[Activity]:
    """One for each GPU that did any work. It empties the recording as it goes, to save memory."""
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
    recording.lost_events |= losses.lacks_kernels(recording, work.values())
    numbers, marks = _steps(threads)
    step, computing, launching = _link(work, kinds, threads, marks)
    host = _host(threads, computing, launching, recording)
    found = []
    for device, (start, end, _, name) in work.items():
        used = np.bincount(step[device], minlength=1) > 0
        step_start = marks[: len(used)][used] if len(marks) else start.min(keepdims=True)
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
                steps=tuple(numbers[place] for place in np.flatnonzero(used))
                if numbers
                else (None,),
                step_start=step_start + recording.origin,
            )
        )
    return found


def _timed(rows: Rows, warnings: list[str]) -> Array:
    """CUPTI leaves a time at 0 where it lost it, and one such event would stretch the span."""
    work = columns(rows, 4)
    start, end = work[:2]
    lost = end < start
    if start.max() > _HOUR_NS and start.min(where=start != 0, initial=start.max()) > _HOUR_NS:
        lost |= start == 0
    if not lost.any():
        return work
    warnings.append(f"left out {plural(int(lost.sum()), 'GPU event')} with no valid time")
    return work[:, ~lost]


def _steps(threads: list[Thread]) -> tuple[list[int], Array]:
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
    work: dict[int, Array], kinds: Array, threads: list[Thread], marks: Array
) -> tuple[dict[int, Array], list[int], list[Array]]:
    """Each GPU event's step; and for each thread, its count of kernels and which calls launched."""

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
            order = np.argsort(ids, kind="stable")
            call = order.take(np.searchsorted(ids, correlation, sorter=order), mode="clip")
            ours = (ids[call] == correlation) & (correlation != UNLINKED)
            call = call[ours]
            step[ours] = step_at(called[call])
            launching[number][call] = True
            computing[number] += int((ours & (kinds[name] == Kind.COMPUTE)).sum())
    return steps, computing, launching


def _host(
    threads: list[Thread], computing: list[int], launching: list[Array], recording: Recording
) -> Host:
    def joined(parts: Iterable[Array]) -> Intervals:
        whole = Intervals.none()
        for start, end in parts:
            whole |= Intervals.of(
                start + recording.origin, np.maximum(start, end) + recording.origin
            )
        return whole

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
    return Host(
        loader=joined(columns(rows, 2) for rows in (recording.waits, *(t.loads for t in training))),
        sync=joined(columns(thread.syncs, 2) for thread, _ in driving),
        launch=joined(part for each in driving for part in _launches(*each)),
    )


def _launches(thread: Thread, launched: Array) -> tuple[Array, Array]:
    """The calls that queued GPU work, and the framework's operators that made those calls."""
    calls, operators = columns(thread.calls, 3)[:2, launched], columns(thread.operators, 2)
    times = np.sort(calls[0])
    calls_inside = np.searchsorted(times, operators[1]) > np.searchsorted(times, operators[0])
    return calls, operators[:, calls_inside]
