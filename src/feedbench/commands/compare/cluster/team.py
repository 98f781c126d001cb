"""A Team is this rank's links: from rank 0 to every other, and from any other to rank 0."""

import re
import threading
from collections.abc import Callable, Iterable, Mapping
from time import monotonic, sleep
from typing import Any

from feedbench.commands.compare.cluster.launch import Launch
from feedbench.commands.compare.cluster.link import Link
from feedbench.commands.compare.cluster.messages import Closing
from feedbench.errors import FeedbenchError, RankLost
from feedbench.jobs.runner import Finished, JobFailed, StopIf

# Runs one launch's part of a job. It takes a check that ends the job by raising.
Share = Callable[[StopIf], Finished[Any]]
LEADER = (0,)
_POLL_S = 0.25
_GRACE_S = 3  # after one rank fails, for the others to find their own cause
# What a rank says when only its peer has gone wrong.
_ECHO = re.compile(
    r"gloo|NCCL|[Cc]ollective|Connection (closed|reset)|SIGABRT|it hung"
    r"|(Aborted|Cancelled|Unavailable)Error"
)


class RunFinished(Exception):
    """Rank 0 has its result, so the other ranks may end."""


class _PeerFailed(Exception):
    """Another rank's part of the job has failed."""


class Team:
    """Exchanges messages with the other ranks, and runs the jobs that span them."""

    def __init__(
        self, launch: Launch, links: Mapping[int, Link], hosts: list[str], arrival: threading.Event
    ) -> None:
        self.launch, self.hosts = launch, hosts  # by rank; whole only on rank 0
        self._links, self._arrival = links, arrival

    @property
    def others(self) -> list[int]:
        return sorted(self._links)

    def name(self, rank: int) -> str:
        return name_of(rank, self.hosts[rank])

    def tell(self, ranks: Iterable[int], message: object) -> None:
        for rank in ranks:
            self._links[rank].send(message)

    def hear(self, ranks: Iterable[int]) -> list[Any]:
        """Waits for the next message from each of these ranks, and returns them."""
        inboxes = [self._links[rank].inbox for rank in ranks]
        while not all(inboxes):
            self.check()
            self._arrival.wait(_POLL_S)
            self._arrival.clear()
        return [inbox.popleft() for inbox in inboxes]

    def lead_job(self, world: int, order: object, share: Share) -> Finished[Any]:
        """Starts a job on `world` ranks at once, and returns all outcomes or raises its cause."""
        others, all_well_at = range(1, world), monotonic()

        def stop_if_another_failed() -> None:
            nonlocal all_well_at
            if not any(isinstance(reply, str) for reply in self._unheard(others)):
                all_well_at = monotonic()
            elif monotonic() - all_well_at > _GRACE_S:
                raise _PeerFailed

        self.tell(others, order)
        self.hear(others)  # that each is ready
        self.tell(others, "go")
        if not isinstance(own := _attempt(share, stop_if_another_failed), Finished):
            deadline = monotonic() + _GRACE_S
            while len(self._unheard(others)) < len(others) and monotonic() < deadline:
                self.check()
                sleep(0.05)
            self.tell(others, "stop")
        replies: list[Any] = [own, *self.hear(others)]
        if causes := {rank: reply for rank, reply in enumerate(replies) if isinstance(reply, str)}:
            cause = min(causes.values(), key=lambda each: bool(_ECHO.search(each)))
            ranks = ", ".join(self.name(rank) for rank in causes if causes[rank] == cause)
            raise JobFailed(f"on {ranks}: {cause}")
        return Finished(
            [outcome for reply in replies for outcome in reply.outcomes],
            sum(reply.untimed_peak_bytes for reply in replies),
            max(reply.seconds for reply in replies),
            apart=True,
        )

    def follow_job(self, share: Share) -> None:
        """Runs this rank's part of the job that rank 0 has ordered, and tells it the outcome."""

        def stop_if_told() -> None:
            if self._unheard(LEADER):
                raise _PeerFailed

        self.tell(LEADER, "ready")
        self.hear(LEADER)  # the word to go
        self.tell(LEADER, _attempt(share, stop_if_told))

    def _unheard(self, ranks: Iterable[int]) -> list[Any]:
        """Returns the next message of each rank that has sent one, and leaves it for `hear`."""
        return [inbox[0] for rank in ranks if (inbox := self._links[rank].inbox)]

    def check(self) -> None:
        """Raises if any rank is gone."""
        if lost := self.lost():  # first, since a launcher then stops the ranks beside it
            raise RankLost(lost)
        for closing in self._closings():
            if closing.cause is None:
                raise RunFinished
            raise (FeedbenchError if closing.is_bad_usage else RankLost)(closing.cause)

    def lost(self) -> str | None:
        """Returns how any ranks went without a word, or None if none did."""
        causes = [each.cause for each in self._closings() if each.cause and each.is_loss]
        return "; ".join(causes) or None

    def _closings(self) -> list[Closing]:
        return [each for link in self._links.values() if (each := link.closing)]

    def close(self, closing: Closing) -> None:
        for link in self._links.values():
            link.close(closing)


def _attempt(share: Share, stop_if: StopIf) -> Finished[Any] | str | None:
    """Runs a rank's part, and returns what it finished, why it failed, or None if stopped."""
    try:
        return share(stop_if)
    except JobFailed as failure:
        return str(failure)
    except _PeerFailed:
        return None


def name_of(rank: int, host: str) -> str:
    return f"rank {rank} ({host})"
