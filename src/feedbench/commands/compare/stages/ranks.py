"""The stages of a comparison over several ranks.

Rank 0 makes sure that all agree on the request, the data and the checks, before any is timed.
Every other rank follows: it runs its own checks, and then its part of each job that it is sent.
"""

import hashlib
import importlib.metadata
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from time import monotonic
from typing import Any

from feedbench.commands.compare.candidate import Candidate, candidate_for
from feedbench.commands.compare.cluster.messages import Order
from feedbench.commands.compare.cluster.team import LEADER, RunFinished, Team
from feedbench.commands.compare.dispatch import Dispatcher
from feedbench.commands.compare.jobs.check import Checked
from feedbench.commands.compare.request import Request
from feedbench.commands.compare.rules import notices
from feedbench.commands.compare.stages import checking
from feedbench.data.source import Source
from feedbench.errors import FeedbenchError
from feedbench.jobs import run, runner


def _terms(request: Request) -> dict[str, Any]:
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
    own = _terms(request)
    for rank, theirs in zip(team.others, team.hear(team.others), strict=True):
        for name, value in own.items():
            if theirs.get(name) != value:
                raise FeedbenchError(
                    f"The ranks differ in {name}: {team.name(rank)} has {theirs.get(name)}, and "
                    f"{team.name(0)} has {value}. Give every rank the same command and data."
                )


def _verdicts(candidates: list[Candidate]) -> list[tuple[Any, ...]]:
    """Returns what this rank's own checks found."""
    checks = [each.checked or Checked() for each in candidates]
    return [
        (each.missing, each.failure, check.problems, check.worst_error)
        for each, check in zip(candidates, checks, strict=True)
    ]


def add_verdicts_of_others(team: Team, candidates: list[Candidate], world: int) -> None:
    """Adds what the other ranks' checks found. Their files and libraries may give other data."""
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


def follow(
    request: Request, team: Team, say: Callable[[str], None], secrets: Collection[str]
) -> None:
    """Does the whole of a rank's work, for any rank but 0. `secrets` are kept out of its log."""
    log = run.new_log(f"rank-{team.launch.rank}-")
    for line in [*notices(request), f"Rank 0 reports. This rank's log: {log}"]:
        say(line)
    try:
        _follow(request, team, log)
    finally:
        run.mask_log(log, secrets)


def _follow(request: Request, team: Team, log: Path) -> None:
    team.tell(LEADER, _terms(request))
    request.budget_s = None  # rank 0 keeps the time
    candidates = [candidate_for(spec, request) for spec in request.specs]
    by_label = {each.label: each for each in candidates}
    synthetic = candidate_for(None, request)
    opened = runner.opened(log, request.timeout_s, cache_directories=request.cache_directories)
    with opened as own_runner, suppress(RunFinished):
        own = Dispatcher(request, candidates, own_runner, monotonic(), team)
        checking.check_candidates(own)
        team.tell(LEADER, _verdicts(candidates))
        while True:
            if isinstance(order := team.hear(LEADER)[0], Order):  # a stop may come too late
                title = f"{order.pipeline} on {order.epoch.gpus}: {order.job}"
                team.follow_job(own.share_of(title, order, by_label.get(order.pipeline, synthetic)))


def _digest(source: Source) -> str:
    """Hashes what decides each sample's id, but not its folder, which may differ between hosts."""
    digest = hashlib.sha256()
    for part in source.portable_fingerprint():
        digest.update(part)
    return digest.hexdigest()[:12]
