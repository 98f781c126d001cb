"""A CeilingResult is one run of `ceiling`. Its attributes are the keys of its JSON file."""

from dataclasses import dataclass, field
from typing import Any

from feedbench.commands.ceiling.rows import CeilingRow
from feedbench.report.finding import Finding
from feedbench.report.result import BaseResult


@dataclass(kw_only=True)
class CeilingResult(BaseResult):
    FINDING_KEYS = ("row",)

    created: str
    machine: dict[str, Any]
    run: dict[str, Any]
    rows: list[CeilingRow]
    against_cpu: list[dict[str, Any]]
    findings: list[Finding]
    warnings: list[str]
    conclusion: str
    autotuning: list[dict[str, Any]] = field(default_factory=list)
    command: str = "ceiling"
