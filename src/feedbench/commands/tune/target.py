"""A Subject is what is being tuned: a stock pipeline on a workload, or a user's DataLoader."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from feedbench.commands.tune.lab import Lab
from feedbench.commands.tune.result import Stages
from feedbench.commands.tune.search import Reading
from feedbench.commands.tune.space import Setting
from feedbench.devices.choice import DeviceSpec


class Subject(ABC):
    device: DeviceSpec
    gpus: int
    notes: list[str]
    given: Setting | None = None  # how the user runs it now
    cache_directories: Sequence[Path] = ()

    @abstractmethod
    def described(self) -> dict[str, Any]:
        """For the result's `workload`."""

    @abstractmethod
    def floor(self, lab: Lab, steps: int) -> Reading:
        """With batches that are already in place."""

    @abstractmethod
    def space(self, lab: Lab, spare_bytes: int) -> list[Setting]:
        """`spare_bytes` is the memory budget, less what the floor took."""

    @abstractmethod
    def probe(self, lab: Lab, title: str, setting: Setting, least_steps: int) -> Reading:
        """A few steps flat out. It should err on the fast side, since it only rules out."""

    @abstractmethod
    def trial(self, lab: Lab, title: str, setting: Setting, least_steps: int) -> Reading:
        """Against the device, over an epoch's end."""

    @abstractmethod
    def stages(self, lab: Lab) -> Stages: ...

    @abstractmethod
    def code(self, setting: Setting) -> str: ...

    def cache_bytes(self, setting: Setting) -> int:
        """For the whole source."""
        return 0

    @property
    def step_s(self) -> float:
        return (self.device.step_ms or 0) / 1000
