"""A TraceResult is one run of `trace`. Its attributes are the keys of its JSON file."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from feedbench.report import files, invocation

Figures = dict[str, Any]


@dataclass
class TraceResult:
    path: str
    files: list[str]
    world_size: int | None
    gpus: list[Figures]
    kernels: list[Figures]
    convolutions: list[Figures]
    straggler: Figures | None
    no_straggler_because: str | None
    findings: list[Figures]
    warnings: list[str]
    conclusion: str
    command: str = "trace"
    command_line: list[str] | None = field(default_factory=invocation.command_line)

    def save(self, path: Path) -> None:
        files.write_result(path, self)


def label(gpu: Figures, gpus: list[Figures]) -> str:
    """As much as tells it from the others."""
    twins = [other for other in gpus if other["rank"] == gpu["rank"]]
    rank, device = f"rank {gpu['rank']}", f"GPU {gpu['device']}"
    if any(other["file"] != gpu["file"] for other in twins):
        shares_file = sum(other["file"] == gpu["file"] for other in twins) > 1
        return f"{gpu['file']} {device}" if shares_file else str(gpu["file"])
    if len(twins) == len(gpus):
        return device
    return rank if len(twins) == 1 else f"{rank} {device}"


def share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0
