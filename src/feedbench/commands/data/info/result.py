"""A DataResult is one run of `data info`. Its attributes are the keys of its JSON file."""

from dataclasses import dataclass, field

from feedbench.commands.data.info.summary import Summary
from feedbench.report import invocation


@dataclass(frozen=True)
class DataResult(Summary):
    workload: str  # the one that fits
    next: str  # the command that compares pipelines on it
    command: str = "data info"
    command_line: list[str] | None = field(default_factory=invocation.command_line)
