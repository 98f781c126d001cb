"""An Order names a job for a row in words that mean the same on every rank."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from feedbench.devices.choice import DeviceSpec
from feedbench.runner import job
from feedbench.runner.plan import EpochPlan
from feedbench.runner.rigs.base import Setup
from feedbench.runner.side_jobs import ExchangeJob, FlatOutJob, ProfiledJob
from feedbench.runner.timed_job import TimedJob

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
