"""An Order names a job for a row in words that mean the same on every rank."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from feedbench.commands.compare.jobs.rigs.base import Setup
from feedbench.commands.compare.jobs.side import ExchangeJob, FlatOutJob, ProfiledJob
from feedbench.commands.compare.jobs.timed import TimedJob
from feedbench.commands.compare.plan import EpochPlan
from feedbench.devices.choice import DeviceSpec
from feedbench.jobs import job

JOBS: dict[str, Callable[[Setup], job.Job[Any]]] = {
    "timed": TimedJob,
    "flat out": FlatOutJob,
    "exchange": ExchangeJob,
    "profiled": ProfiledJob,
}


@dataclass(frozen=True)
class Order:
    job: str
    pipeline: str  # its label
    epoch: EpochPlan
    device: DeviceSpec
    number: int
