"""Reads the .xplane.pb file of TensorFlow's profiler."""

import re
from pathlib import Path
from typing import IO, Any

from google.protobuf.message import DecodeError

from feedbench.traces.problems import NotATrace, damaged
from feedbench.traces.recording import LOADER_MARK, UNLINKED, Recording
from feedbench.traces.xplane_format import Plane, space_class, text, times
from feedbench.traces.xplane_waits import Waits

_GPU_PLANE = re.compile(r"/device:GPU:(\d+)")
_COPY_DETAILS = {"memcpy_details", "memset_details"}
_BOOKKEEPING_DETAILS = {"memalloc_details", "memfree_details", "memory_residency_details"}
_OPERATOR = re.compile(r"[\w./>-]+:[A-Z]\w*$|Eager(Kernel)?Execute$")  # the first is name:Type
_LOST_EVENTS = "GPU events dropped"


def read(file: IO[bytes], path: Path) -> Recording:
    contents = file.read()
    try:
        space = space_class().FromString(contents)
    except DecodeError as error:
        if re.search(rb"/(host|device):", contents[:256]):
            raise damaged(path, "its protocol buffer does not parse") from error
        raise NotATrace(path, "it is not an XSpace protocol buffer") from error
    planes = [Plane(plane) for plane in space.planes]
    if not any(plane.name.startswith(("/host:", "/device:")) for plane in planes):
        raise NotATrace(path, "it has no host or device" if contents else "it is empty")

    recording, waits = Recording(), Waits()
    reported = [text(each).rstrip(". ") for each in (*space.errors, *space.warnings)]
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
        recording.waits.extend(wait)
    return recording


def _record_gpu(recording: Recording, plane: Plane, device: int) -> None:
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
            recording.work[device].extend((*times(line, event), _link(stats), place))


def _record_thread(recording: Recording, waits: Waits, plane: Plane, line: Any) -> None:
    thread = recording.threads[line.id]
    for event in line.events:
        name, stats, span = plane.name_of(event), plane.stats_of(event), times(line, event)
        if "Synchronize" in name:
            thread.syncs.extend(span)
        elif "correlation_id" in stats:
            thread.calls.extend((*span, _link(stats)))
        elif isinstance(number := stats.get("step_num"), int):
            thread.steps.extend((*span, number))
        elif name == LOADER_MARK:
            recording.waits.extend(span)
        elif _OPERATOR.match(name):
            thread.operators.extend(span)
        waits.see(line, name, stats, span)


def _link(stats: dict[str, Any]) -> int:
    return link if isinstance(link := stats.get("correlation_id"), int) else UNLINKED
