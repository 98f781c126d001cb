"""A ProfileResult is one run of `profile`. Its attributes are the keys of its JSON file."""

from dataclasses import dataclass, field
from typing import Any

from feedbench.report import invocation
from feedbench.report.result import Shown

Figures = dict[str, Any]


@dataclass
class ProfileResult(Shown):
    script: list[str] | None
    exit_status: int | None
    stopped_by: str | None
    wall_s: float
    input_wait_fraction: float | None
    most_speedup: float | None
    ranks: list[Figures]
    caches: list[Figures]
    memory: Figures | None
    findings: list[Figures]
    notes: list[str]
    not_checked: list[str]
    conclusion: str
    machine: Figures
    command: str = "profile"
    command_line: list[str] | None = field(default_factory=invocation.command_line)

    def __repr__(self) -> str:
        return f"<feedbench profile: {self.conclusion}>"

    def __str__(self) -> str:
        from feedbench.commands.profile import text  # which needs this module

        return text.as_text(self)


def rank_names(result: ProfileResult) -> list[str]:
    """A sweep starts several trainings with the same rank."""
    numbers = [rank["rank"] for rank in result.ranks]
    return [
        f"rank {number}"
        + (f", process {numbers[:at].count(number) + 1}" * (numbers.count(number) > 1))
        for at, number in enumerate(numbers)
    ]
