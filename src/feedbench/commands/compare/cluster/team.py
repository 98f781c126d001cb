"""A Team is this rank's links: from rank 0 to every other, and from any other to rank 0."""

import threading
from collections.abc import Iterable, Mapping
from typing import Any

from feedbench.commands.compare.cluster.launch import Launch
from feedbench.commands.compare.cluster.link import Link
from feedbench.commands.compare.cluster.messages import Closing
from feedbench.errors import FeedbenchError, RankLost

_POLL_S = 0.25


class RunFinished(Exception):
    """Rank 0 has its result, so the other ranks may end."""


class Team:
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

    def unheard(self, ranks: Iterable[int]) -> list[Any]:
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


def name_of(rank: int, host: str) -> str:
    return f"rank {rank} ({host})"
