"""What every pipeline's settings have in common."""

from dataclasses import dataclass, field, fields
from typing import Any, Self

from feedbench.errors import require_count
from feedbench.workloads.workload import Workload


def count(minimum: int) -> Any:
    """A whole-number setting. None leaves the choice to `Settings.resolved`."""
    return field(default=None, metadata={"minimum": minimum})


@dataclass(frozen=True)
class Settings:
    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            if value is not None and "minimum" in setting.metadata:
                require_count(setting.name, value, setting.metadata["minimum"])

    def defaults(self, work: Workload, world: int) -> dict[str, Any]:
        return {}

    def resolved(self, work: Workload, world: int) -> Self:
        given = {name: value for name, value in vars(self).items() if value is not None}
        return type(self)(**self.defaults(work, world) | given)

    @property
    def depth(self) -> int:
        """The most batches that the pipeline holds ready, once resolved."""
        raise NotImplementedError
