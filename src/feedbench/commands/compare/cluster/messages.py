"""Encodes what ranks tell each other as MessagePack: plain values, arrays and listed records.

Any value but a number, a truth value or None travels as a list that starts with its kind.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import msgspec
import numpy as np

from feedbench.commands.compare.checks import Problem
from feedbench.commands.compare.jobs.rigs.base import Setup
from feedbench.commands.compare.jobs.side import ExchangeJob, FlatOutJob, Profiled, ProfiledJob
from feedbench.commands.compare.jobs.timed import Timed, TimedJob
from feedbench.commands.compare.plan import EpochPlan
from feedbench.devices.choice import DeviceSpec
from feedbench.jobs import job
from feedbench.jobs.runner import Finished
from feedbench.machine.gpu_watch import GpuSamples
from feedbench.timing.timeline import Timeline
from feedbench.traces.kernels import Breakdown

JOBS: dict[str, Callable[[Setup], job.Job[Any]]] = {
    "timed": TimedJob,
    "flat out": FlatOutJob,
    "exchange": ExchangeJob,
    "profiled": ProfiledJob,
}


@dataclass(frozen=True)
class Order:
    """Names a job for a row in words that mean the same on every rank."""

    job: str
    pipeline: str  # its label
    epoch: EpochPlan
    device: DeviceSpec
    number: int


@dataclass(frozen=True)
class Closing:
    """The last message on a link. With no cause, the run is over and all is well."""

    cause: str | None = None
    is_bad_usage: bool = False
    is_loss: bool = False  # whether it went without a word


_RECORDS: dict[str, Any] = {
    record.__name__: record
    for record in (
        *(Order, EpochPlan, DeviceSpec, Closing),
        *(Finished, Timed, Timeline, GpuSamples, Profiled, Breakdown, Problem),
    )
}


def encode(message: object) -> bytes:
    return msgspec.msgpack.encode(_plain(message))


def decode(data: bytes) -> Any:
    return _rebuilt(msgspec.msgpack.decode(data))


def _plain(value: Any) -> Any:
    match value:
        case str():  # a file's name need not be valid UTF-8
            return "str", value.encode(errors="surrogatepass")
        case np.generic():
            return _plain(value.item())
        case None | int() | float():
            return value
        case np.ndarray() if not value.dtype.hasobject:
            return "array", value.dtype.str, value.shape, value.tobytes()
        case list():
            return "list", *map(_plain, value)
        case tuple():
            return "tuple", *map(_plain, value)
        case dict():
            return "dict", *map(_plain, value.items())
    if _RECORDS.get(name := type(value).__name__) is not type(value):
        raise TypeError(f"A {name} cannot be sent to another rank.")
    return name, *(_plain(getattr(value, each.name)) for each in fields(value))


def _rebuilt(value: Any) -> Any:
    match value:
        case None | int() | float():
            return value
        case ["str", bytes(text)]:
            return text.decode(errors="surrogatepass")
        case ["array", str(dtype), list(shape), bytes(data)]:
            return np.frombuffer(data, dtype).reshape(shape).copy()
        case ["list", *items]:
            return list(map(_rebuilt, items))
        case ["tuple", *items]:
            return tuple(map(_rebuilt, items))
        case ["dict", *items]:
            return dict(map(_rebuilt, items))
        case [str(name), *items] if name in _RECORDS:
            return _RECORDS[name](*map(_rebuilt, items))
    raise ValueError("This is no message of feedbench's.")
