"""An InspectionResult is one run of `cache inspect`. Its attributes are its JSON file's keys."""

from dataclasses import dataclass, field

from feedbench.cache.inspection import Inspection
from feedbench.report import invocation


@dataclass(frozen=True)
class InspectionResult(Inspection):
    command: str = "cache inspect"
    command_line: list[str] | None = field(default_factory=invocation.command_line)
