"""A Tuning is one run of `tune`. Its attributes are the keys of its JSON file."""

from dataclasses import dataclass
from typing import Any

from feedbench.report.result import BaseResult


@dataclass
class Trial:
    """One run of one setting. What was not measured is None."""

    pipeline: str
    kind: str  # probe, trial, confirmation or as given
    verdict: str
    seconds: float
    failure: str | None = None
    samples_per_s: float | None = None
    idle_fraction: float | None = None
    peak_memory_bytes: int | None = None
    cores_busy: float | None = None
    timed_steps: int | None = None


@dataclass
class Choice:
    """The cheapest setting that was fed, or else the fastest."""

    pipeline: str
    settings: dict[str, Any]
    code: str
    fed: bool
    confirmed: bool
    samples_per_s: float
    idle_fraction: float | None  # None if it only ran flat out
    peak_memory_bytes: int
    cache_bytes: int
    cores_busy: float


@dataclass
class Stages:
    """The cost of each stage of the input, timed by itself."""

    ms_per_sample: dict[str, float]
    measured_with: str


@dataclass(kw_only=True, repr=False)
class Tuning(BaseResult):
    """The result of `feedbench.tune`: each trial, and the setting that was chosen."""

    created: str
    workload: dict[str, Any]
    device: dict[str, Any]
    gpus: int
    machine: dict[str, Any]
    run: dict[str, Any]
    trials: list[Trial]
    choice: Choice | None
    given_idle_fraction: float | None
    stages: Stages | None
    cores_needed: float | None
    not_tried: list[str]
    notes: list[str]
    command: str = "tune"

    def __repr__(self) -> str:
        chosen = self.choice.pipeline if self.choice else "nothing"
        return f"<feedbench.Tuning that chose {chosen}>"
