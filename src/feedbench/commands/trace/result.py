"""A TraceResult is one run of `trace`. Its attributes are the keys of its JSON file."""

from dataclasses import dataclass
from typing import Any

from feedbench.report.finding import Finding
from feedbench.report.result import BaseResult

Figures = dict[str, Any]


@dataclass(kw_only=True)
class TraceResult(BaseResult):
    FINDING_KEYS = ("rank", "device")

    path: str
    files: list[str]
    world_size: int | None
    gpus: list[Figures]
    kernels: list[Figures]
    convolutions: list[Figures]
    straggler: Figures | None
    no_straggler_because: str | None
    findings: list[Finding]
    warnings: list[str]
    conclusion: str
    command: str = "trace"


def label(gpu: Figures, gpus: list[Figures]) -> str:
    """Returns as much of a GPU's file, rank and device as tells it from the others."""
    twins = [other for other in gpus if other["rank"] == gpu["rank"]]
    rank, device = f"rank {gpu['rank']}", f"GPU {gpu['device']}"
    if any(other["file"] != gpu["file"] for other in twins):
        shares_file = sum(other["file"] == gpu["file"] for other in twins) > 1
        return f"{gpu['file']} {device}" if shares_file else str(gpu["file"])
    if len(twins) == len(gpus):
        return device
    return rank if len(twins) == 1 else f"{rank} {device}"


def working(gpus: list[Figures]) -> list[Figures]:
    """Returns the GPUs that are judged, as `Trace.working` does."""
    return [gpu for gpu in gpus if gpu["kernels"]] or gpus


def share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0
