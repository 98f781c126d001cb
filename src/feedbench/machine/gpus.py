"""Describes NVIDIA GPUs as NVML reports them. Asking NVML starts no CUDA context."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import pynvml

_P2P_READ = 0  # pynvml's own NVML_P2P_CAPS_INDEX_READ is a tuple by mistake


def visible_gpus() -> list[dict[str, Any]]:
    with visible_handles() as handles:
        return [_describe(handle, handles) for handle in handles]


@contextmanager
def visible_handles() -> Iterator[list[Any]]:
    """Gives the GPUs that CUDA_VISIBLE_DEVICES leaves, in its order, or none without a driver."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        yield []
        return
    try:
        found = [
            ask(pynvml.nvmlDeviceGetHandleByIndex, index)
            for index in range(pynvml.nvmlDeviceGetCount())
        ]
        yield _visible([handle for handle in found if handle is not None])
    finally:
        pynvml.nvmlShutdown()


def hide_all_but(gpu: int) -> None:
    """Hides every other GPU from this process, in which CUDA must not have started."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    os.environ["CUDA_VISIBLE_DEVICES"] = listed.split(",")[gpu] if listed else str(gpu)


def _visible(handles: list[Any]) -> list[Any]:
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        return handles
    chosen = []
    for entry in (part.strip() for part in listed.split(",")):
        if entry.isdigit():
            matches = handles[int(entry) : int(entry) + 1]
        elif entry.startswith("MIG-"):
            matches = [ask(pynvml.nvmlDeviceGetHandleByUUID, entry)]
        else:
            matches = [h for h in handles if entry and _uuid(h).startswith(entry)]
        # CUDA ignores everything from the first entry that it cannot resolve.
        if len(matches) != 1 or matches[0] is None:
            break
        chosen += matches
    return chosen


def _describe(handle: Any, handles: list[Any]) -> dict[str, Any]:
    memory = ask(pynvml.nvmlDeviceGetMemoryInfo, handle)
    cuda = ask(pynvml.nvmlSystemGetCudaDriverVersion)
    clocks = {"sm": pynvml.NVML_CLOCK_SM, "memory": pynvml.NVML_CLOCK_MEM}
    return {
        "name": ask(pynvml.nvmlDeviceGetName, handle),
        "driver": ask(pynvml.nvmlSystemGetDriverVersion),
        "driver_cuda": f"{cuda // 1000}.{cuda % 1000 // 10}" if cuda else None,
        "memory_bytes": memory.total if memory else None,
        "clocks_mhz": {
            name: ask(pynvml.nvmlDeviceGetClockInfo, handle, clock)
            for name, clock in clocks.items()
        },
        "max_clocks_mhz": {
            name: ask(pynvml.nvmlDeviceGetMaxClockInfo, handle, clock)
            for name, clock in clocks.items()
        },
        "peers": [
            index
            for index, other in enumerate(handles)
            if other is not handle and _can_read(handle, other)
        ],
    }


def _can_read(handle: Any, other: Any) -> bool:
    status = ask(pynvml.nvmlDeviceGetP2PStatus, handle, other, _P2P_READ)
    return bool(status == pynvml.NVML_P2P_STATUS_OK)


def _uuid(handle: Any) -> str:
    return str(ask(pynvml.nvmlDeviceGetUUID, handle))


def ask(query: Callable[..., Any], *arguments: Any) -> Any:
    """Returns NVML's answer to a query, or None if this GPU or driver does not support it."""
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None
