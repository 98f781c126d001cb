"""Reads the .xplane.pb file of TensorFlow's profiler, without importing TensorFlow."""

import re
from collections.abc import Hashable, Iterator, Set
from typing import IO, Any, NamedTuple

from google.protobuf.message import DecodeError

from feedbench import protos
from feedbench.traces.recording import LOADER_MARK, UNLINKED, DamagedTrace, NotATrace, Recording
from feedbench.traces.spool import Spool

# The parts of xplane.proto that are read. Text is read as bytes, since a name need not be UTF-8.
_MESSAGES: protos.Messages = {
    "Space": {"planes": (1, ["Plane"]), "errors": (2, ["bytes"]), "warnings": (3, ["bytes"])},
    "Plane": {
        "name": (2, "bytes"),
        "lines": (3, ["Line"]),
        "event_names": (4, ["Entry"]),
        "stat_names": (5, ["Entry"]),
        "stats": (6, ["Stat"]),
    },
    "Line": {
        "id": (1, "int64"),
        "name": (2, "bytes"),
        "timestamp_ns": (3, "int64"),
        "events": (4, ["Event"]),
    },
    "Event": {
        "metadata_id": (1, "int64"),
        "offset_ps": (2, "int64"),
        "duration_ps": (3, "int64"),
        "stats": (4, ["Stat"]),
    },
    "Stat": {
        "metadata_id": (1, "int64"),
        "unsigned": (3, "int64"),  # ids are compared, and one id is stored in both ways
        "signed": (4, "int64"),
        "text": (5, "bytes"),
        "reference": (7, "int64"),
    },
    "Entry": {"key": (1, "int64"), "value": (2, "Metadata")},
    "Metadata": {"name": (2, "bytes")},
}
_SPACE = protos.message_class(_MESSAGES, "Space")

_GPU_PLANE = re.compile(r"/device:GPU:(\d+)")
_COPY_DETAILS = {"memcpy_details", "memset_details"}
_BOOKKEEPING_DETAILS = {"memalloc_details", "memfree_details", "memory_residency_details"}
_OPERATOR = re.compile(r"[\w./>-]+:[A-Z]\w*$|Eager(Kernel)?Execute$")  # the first is name:Type
_LOST_EVENTS = "GPU events dropped"
_WAIT = re.compile(
    r"(.*[: ])?(IteratorGetNext|MultiDeviceIteratorGetNextFromShard|QueueDequeue)\w*(::DoCompute)?$"
)
_RUNS = ("FunctionRun", "SessionRun", "InstantiatedCapturedFunction::Run")
# An asynchronous operation, such as a dequeue, leaves only a mark at each end of its wait.
_BEGUN, _DONE = "ExecutorState::ProcessAsync::Start", "ExecutorState::ProcessAsync::Done"


class _Plane:
    """A plane is a host or a device, with the names that its events and statistics refer to."""

    def __init__(self, plane: Any) -> None:
        self.name, self.lines = _text(plane.name), plane.lines
        self._event_names = {entry.key: _text(entry.value.name) for entry in plane.event_names}
        self._stat_names = {entry.key: _text(entry.value.name) for entry in plane.stat_names}
        self.stats = self.stats_of(plane)

    def name_of(self, event: Any) -> str:
        return self._event_names.get(event.metadata_id, "")

    def stats_of(self, holder: Any) -> dict[str, Any]:
        return {self._stat_names.get(s.metadata_id, ""): self._value(s) for s in holder.stats}

    def _value(self, stat: Any) -> str | int:
        if stat.reference:
            return self._stat_names.get(stat.reference, "")
        return stat.signed or stat.unsigned or _text(stat.text) or 0


class _HostEvent(NamedTuple):
    start: int
    end: int
    run: int | None
    thread: int
    thread_name: bytes


class _InputWaits:
    """Finds which of TensorFlow's waits for input held up the training loop.

    In a graph, the wait runs on one of the runtime's threads, as do those of background
    prefetching. What tells them apart is the thread that began the run, whose id each wait carries.
    """

    def __init__(self) -> None:
        self._waits: list[_HostEvent] = []
        self._runs: dict[int | None, _HostEvent] = {}
        self._begun: dict[Hashable, _HostEvent] = {}
        self._done: dict[Hashable, int] = {}

    def see(self, line: Any, name: str, stats: dict[str, Any], span: tuple[int, int]) -> None:
        def seen(run: str) -> _HostEvent:
            return _HostEvent(*span, stats.get(run), line.id, line.name)

        if name.startswith(_RUNS) and "id" in stats:
            run = seen("id")
            self._runs[run.run] = min(run, self._runs.get(run.run, run))
        elif name in (_BEGUN, _DONE) and _WAIT.match(str(stats.get("kernel_type"))):
            if name == _BEGUN:
                self._begun[stats.get("step_id"), stats.get("_p")] = seen("step_id")
            else:
                self._done[stats.get("step_id"), stats.get("_c")] = span[0]
        elif _WAIT.match(name):
            self._waits.append(seen("id"))

    def of_training(self, stepping: Set[Hashable]) -> Iterator[tuple[int, int]]:
        """Yields each such wait's start and end. `stepping` are the threads that mark steps."""
        paired = [
            begun._replace(end=self._done[key])
            for key, begun in self._begun.items()
            if key in self._done
        ]
        for wait in (*self._waits, *paired):
            owner = self._runs.get(wait.run, wait)
            if owner.thread_name.startswith(b"tf_data_"):
                trains = owner.thread_name.startswith(b"tf_data_iterator_get_next")
            else:
                is_the_runtimes = owner.thread_name.startswith(b"tf_")
                trains = is_the_runtimes or owner.thread in stepping or not stepping
            if trains:
                yield wait.start, wait.end


def read(file: IO[bytes], spool: Spool) -> Recording:
    contents = file.read()
    try:
        space = _SPACE.FromString(contents)
    except DecodeError as error:
        if re.search(rb"/(host|device):", contents[:256]):
            raise DamagedTrace("its protocol buffer does not parse") from error
        raise NotATrace("it is not an XSpace protocol buffer") from error
    planes = [_Plane(plane) for plane in space.planes]
    if not any(plane.name.startswith(("/host:", "/device:")) for plane in planes):
        raise NotATrace("it has no host or device" if contents else "it is empty")

    recording, waits = Recording(spool), _InputWaits()
    reported = [_text(each).rstrip(". ") for each in (*space.errors, *space.warnings)]
    recording.warnings += [f"the profiler reported: {each}" for each in reported]
    recording.lost_events = any(_LOST_EVENTS in each for each in reported)
    for plane in planes:
        if isinstance(began := plane.stats.get("profile_start_time"), int):
            recording.origin = began
        if gpu := _GPU_PLANE.match(plane.name):
            _record_gpu(recording, plane, int(gpu[1]))
        elif plane.name.startswith("/host:"):
            for line in plane.lines:
                _record_thread(recording, waits, plane, line)
    stepping = {key for key, thread in recording.threads.items() if thread.steps}
    for wait in waits.of_training(stepping):
        recording.waits.append(wait)
    return recording


def _record_gpu(recording: Recording, plane: _Plane, device: int) -> None:
    if name := plane.stats.get("gpu_device_name"):
        recording.device_names[device] = str(name)
    for line in plane.lines:
        # Lines such as "Steps" and "XLA Ops" are derived from the streams and cover their gaps.
        # A stream is renamed if CUPTI logs any overhead of its own there.
        has_overhead = line.name == b"CUPTI overhead"
        if not (has_overhead or line.name.startswith(b"Stream")):
            continue
        for event in line.events:
            name, stats = plane.name_of(event), plane.stats_of(event)
            is_kernel, is_copy = "kernel_details" in stats, bool(_COPY_DETAILS & stats.keys())
            if not is_kernel and not is_copy:  # a whole CUDA graph has no details
                if has_overhead or _BOOKKEEPING_DETAILS & stats.keys():
                    continue
                is_copy = name.lower().startswith(("memcpy", "memset", "unifiedmemory"))
            place = recording.place(name, is_copy)
            recording.work[device].append((*_times(line, event), _link(stats), place))


def _record_thread(recording: Recording, waits: _InputWaits, plane: _Plane, line: Any) -> None:
    thread = recording.threads[line.id]
    for event in line.events:
        name, stats, span = plane.name_of(event), plane.stats_of(event), _times(line, event)
        if "Synchronize" in name:
            thread.syncs.append(span)
        elif "correlation_id" in stats:
            thread.calls.append((*span, _link(stats)))
        elif isinstance(number := stats.get("step_num"), int):
            thread.steps.append((*span, number))
        elif name == LOADER_MARK:
            recording.waits.append(span)
        elif _OPERATOR.match(name):
            thread.operators.append(span)
        waits.see(line, name, stats, span)


def _link(stats: dict[str, Any]) -> int:
    return link if isinstance(link := stats.get("correlation_id"), int) else UNLINKED


def _text(raw: bytes) -> str:
    return raw.decode(errors="replace")


def _times(line: Any, event: Any) -> tuple[int, int]:
    """Returns an event's start and end, in nanoseconds."""
    offset, origin = event.offset_ps, line.timestamp_ns
    return origin + offset // 1000, origin + (offset + event.duration_ps) // 1000
