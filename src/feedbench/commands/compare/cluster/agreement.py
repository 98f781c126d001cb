"""What the ranks must agree on before any is timed: the request, the data, and the checks."""

import hashlib
import importlib.metadata
import os
from dataclasses import replace
from typing import Any

import numpy as np

from feedbench.cache.size import spread_rows
from feedbench.commands.compare.candidate import Candidate
from feedbench.commands.compare.cluster.team import Team
from feedbench.commands.compare.jobs.check import Checked
from feedbench.commands.compare.request import Request
from feedbench.data.pixels import PixelSource
from feedbench.data.source import ArraySource, ClipSource, FileSource, RecordSource, Source
from feedbench.errors import FeedbenchError

_ROWS_COMPARED = 1024


def terms(request: Request) -> dict[str, Any]:
    work = request.work
    return {
        "feedbench": importlib.metadata.version("feedbench"),
        "--pipelines": ",".join(spec.label for spec in request.specs),
        "--workload": work.name,
        "the batch size": f"{work.batch_size}{' over all GPUs' if request.is_strong else ''}",
        "the samples' shape": str(work.model.input_shape),
        "--device": request.device.kind,
        "--cold": request.cold,
        "--xla": work.model.xla,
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
    labels = source.labels.packed().values if isinstance(source, ClipSource) else source.labels
    digest = hashlib.sha256(labels.tobytes())
    if isinstance(source, FileSource):
        for path in source.paths:
            digest.update(os.fsencode(path[path.rfind("/") :]))
    elif isinstance(source, RecordSource):
        digest.update(source.spans.tobytes())
    elif isinstance(source, ArraySource | PixelSource):
        is_held = isinstance(source.array, np.ndarray)  # reading all of any other could take hours
        for row in range(len(source)) if is_held else spread_rows(len(source), _ROWS_COMPARED):
            digest.update(np.asarray(source.array[row]).tobytes())
    return digest.hexdigest()[:12]
