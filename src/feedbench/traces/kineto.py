"""Reads the JSON of PyTorch's profiler, Kineto, as written for NVIDIA, AMD and Intel GPUs."""

import re
from functools import lru_cache, partial
from typing import IO, Any

from feedbench.traces import host, trace_json
from feedbench.traces.recording import UNLINKED, DamagedTrace, Recording
from feedbench.traces.spool import Spool

# Kineto's names, then its older ones, all in lower case. Its other GPU-side categories, such as
# gpu_user_annotation and cuda_sync, are labels over time in which the GPU may do nothing.
_GPU_ROLES = {"kernel": "kernel", "gpu_memcpy": "copy", "gpu_memset": "copy"}
_GPU_ROLES |= {"memcpy": "copy", "memset": "copy"}
_DRIVER = re.compile(r"(\w+_)?(runtime|driver)$")  # cuda_runtime, xpu_driver and the like
_OPERATORS = {"cpu_op", "operator"}
_MARKS = {*_OPERATORS, "user_annotation", "python_function"}

_LOST_EVENTS = re.compile(r"exceeded max gpu buffer|dropped|stopped early", re.I)


def read(file: IO[bytes], spool: Spool) -> Recording:
    recording = Recording(spool)
    try:
        document = trace_json.stream(file, partial(_record, recording))
    except (ValueError, TypeError, ArithmeticError) as error:
        raise DamagedTrace("an event's time or id is not a number in range") from error
    for key, thread in recording.threads.items():
        thread.is_main = isinstance(key, tuple) and str(key[0]) == str(key[1])
    recording.origin = int(document.base_time_nanoseconds or 0)
    recording.rank = _whole(document.distributed_info, "rank")
    recording.world_size = _whole(document.distributed_info, "world_size")
    for device in _listed(document.device_properties):
        if (number := _whole(device, "id")) is not None and device.get("name"):
            recording.device_names[number] = str(device["name"])
    recording.lost_events = any(_LOST_EVENTS.search(str(w)) for w in _listed(document.warnings))
    return recording


def _record(recording: Recording, events: list[trace_json.Event]) -> None:
    threads = recording.threads
    for event in events:
        if event.ph != "X" or not (role := _role(event.cat, event.name)):
            continue
        if event.ts is None or event.dur is None:
            continue
        start = round(event.ts * 1000)
        end = start + round(float(event.dur) * 1000)
        if role == "operator":  # most events are, so they are spared the rest
            threads[event.pid, event.tid].operators.append((start, end))
            continue
        link, device = (event.args.correlation, event.args.device) if event.args else (None, None)
        link = UNLINKED if link is None else int(link)
        if role == "kernel" or role == "copy":
            device = event.pid if device is None else device
            if type(device) is not int:
                device = _device(device)
            name = recording.place(str(event.name), role == "copy")
            recording.work[device].append((start, end, link, name))
        else:
            thread = threads[event.pid, event.tid]
            host.add(recording, thread, role, str(event.name), start, end, link)
    recording.spool.make_room()


@lru_cache(maxsize=1 << 14)
def _role(category: str | None, name: str | int | None) -> str | None:
    category, name = str(category).lower(), str(name)
    if _DRIVER.match(category):
        return host.role_of_call(name)
    if category not in _MARKS:
        return _GPU_ROLES.get(category)
    return host.role_of_range(name) or ("operator" if category in _OPERATORS else None)


def _device(label: object) -> int:
    digits = re.search(r"\d+", str(label))
    return int(digits[0]) if digits else 0


def _whole(mapping: Any, key: str) -> int | None:
    value = mapping.get(key) if isinstance(mapping, dict) else None
    is_number = isinstance(value, int | float) or str(value).isdecimal()
    return int(value) if value is not None and is_number else None


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
