"""Runs a job that spans ranks, from rank 0's side."""

import re
from collections.abc import Callable
from time import monotonic, sleep
from typing import Any

from feedbench.commands.compare.cluster.team import Team
from feedbench.jobs.runner import Finished, JobFailed, StopIf

# Runs one launch's part of a job. It takes a check that ends the job by raising.
Share = Callable[[StopIf], Finished[Any]]
GO, STOP = "go", "stop"
_GRACE_S = 3  # after one rank fails, for the others to find their own cause
# What a rank says when only its peer has gone wrong.
_ECHO = re.compile(
    r"gloo|NCCL|[Cc]ollective|Connection (closed|reset)|SIGABRT|it hung"
    r"|(Aborted|Cancelled|Unavailable)Error"
)


class PeerFailed(Exception):
    """Another rank's part of the job has failed."""


def attempt(share: Share, stop_if: StopIf) -> Finished[Any] | str | None:
    """Runs a rank's part, and returns what it finished, why it failed, or None if stopped."""
    try:
        return share(stop_if)
    except JobFailed as failure:
        return str(failure)
    except PeerFailed:
        return None


def run_on_ranks(team: Team, world: int, order: object, own_share: Share) -> Finished[Any]:
    """Starts a job on `world` ranks at once, and returns all their outcomes or the first cause."""
    others, all_well_at = range(1, world), monotonic()

    def stop_if_another_failed() -> None:
        nonlocal all_well_at
        if not any(isinstance(reply, str) for reply in team.unheard(others)):
            all_well_at = monotonic()
        elif monotonic() - all_well_at > _GRACE_S:
            raise PeerFailed

    team.tell(others, order)
    team.hear(others)  # that each is ready
    team.tell(others, GO)
    if not isinstance(own := attempt(own_share, stop_if_another_failed), Finished):
        deadline = monotonic() + _GRACE_S
        while len(team.unheard(others)) < len(others) and monotonic() < deadline:
            team.check()
            sleep(0.05)
        team.tell(others, STOP)
    replies: list[Any] = [own, *team.hear(others)]
    if causes := {rank: reply for rank, reply in enumerate(replies) if isinstance(reply, str)}:
        cause = min(causes.values(), key=lambda each: bool(_ECHO.search(each)))
        ranks = ", ".join(team.name(rank) for rank in causes if causes[rank] == cause)
        raise JobFailed(f"on {ranks}: {cause}")
    return Finished(
        [outcome for reply in replies for outcome in reply.outcomes],
        sum(reply.untimed_peak_bytes for reply in replies),
        max(reply.seconds for reply in replies),
        apart=True,
    )
