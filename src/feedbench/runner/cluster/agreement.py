"""What the ranks must agree on before any is timed: the request, the data, and the checks."""

import hashlib
import importlib.metadata
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from feedbench.data.source import FileSource, Source
from feedbench.errors import FeedbenchError
from feedbench.runner.candidate import Candidate
from feedbench.runner.check_job import Checked
from feedbench.runner.cluster.team import Team
from feedbench.runner.request import Request


def terms(request: Request) -> dict[str, Any]:
    work = request.work
    return {
        "feedbench": importlib.metadata.version("feedbench"),
        "--pipelines": ",".join(spec.label for spec in request.specs),
        "--workload": work.name,
        "the batch size": f"{work.batch_size}{' over all GPUs' if request.is_strong else ''}",
        "--device": request.device.kind,
        "the data": f"{len(work):,} samples with digest {_digest(work.source)}",
    }


def require_same_terms(team: Team, request: Request) -> None:
    own = terms(request)
    for rank, theirs in zip(team.others, team.hear(team.others), strict=True):
        for name, value in own.items():
            if theirs.get(name) != value:
                raise FeedbenchError(
                    f"The ranks differ in {name}: {team.name(rank)} has {theirs.get(name)}, and "
                    f"{team.name(0)} has {value}. Give every rank the same command and data."
                )


def verdicts(candidates: list[Candidate]) -> list[tuple[Any, ...]]:
    """What this rank's own checks found."""
    checks = [each.checked or Checked() for each in candidates]
    return [
        (each.missing, each.failure, check.problems, check.worst_error)
        for each, check in zip(candidates, checks, strict=True)
    ]


def add_verdicts_of_others(team: Team, candidates: list[Candidate], world: int) -> None:
    """Another host has its own copy of the files and libraries, so it may deliver other data."""
    for rank, theirs in zip(team.others, team.hear(team.others), strict=True):
        if rank >= world:  # which runs no row
            break
        where = f"on {team.name(rank)}: "
        for own, (missing, failure, problems, error) in zip(candidates, theirs, strict=True):
            own.missing = own.missing or (missing and where + missing)
            own.failure = own.failure or (failure and where + failure)
            if checked := own.checked:
                named = [replace(problem, text=where + problem.text) for problem in problems]
                checked.problems = checked.problems or named
                checked.worst_error = max(checked.worst_error, float(error))


def _digest(source: Source) -> str:
    """Of what decides a sample's id. The folder that holds the data may differ between hosts."""
    digest = hashlib.sha256(np.hstack(list(source.labels)).tobytes())
    if isinstance(source, FileSource):
        digest.update(ascii([Path(path).name for path in source.paths]).encode())
    else:
        digest.update(np.ascontiguousarray(source.array).data)
    return digest.hexdigest()[:12]
