"""Notices operations that are added to a graph between its runs."""

from __future__ import annotations

import collections
from typing import Any

from . import places
from .loader import Typical

_SITES_KEPT = 32


class Growth:
    def __init__(self) -> None:
        self.runs_grown = 0
        self.version: int | None = None
        self._runs = self._ops = 0
        self._seconds = 0.0
        self._usual = Typical()
        self._quickest = float("inf")
        self._sites: collections.Counter[Any] = collections.Counter()

    def ran(self, graph: Any, seconds: float, is_step: bool) -> float:
        """Gives the seconds of this run that went to preparing the larger graph."""
        before, self.version = self.version, graph.version
        self._runs += 1
        if before is None or before == self.version:
            if is_step:
                self._usual.add(seconds)
            return 0.0
        self.runs_grown += 1
        self._ops += graph.version - before
        site = _site(graph.get_operations()[-1])
        if site in self._sites or len(self._sites) < _SITES_KEPT:
            self._sites[site] += 1
        self._quickest = min(self._quickest, seconds)
        usual = min(self._usual.value, self._quickest) if self._usual.count > 2 else self._quickest
        self._seconds += seconds - usual
        return seconds - usual

    def record(self) -> dict[str, Any]:
        site, count = self._sites.copy().most_common(1)[0]
        totals = {"runs": self._runs, "runs_grown": self.runs_grown, "ops": self._ops}
        return {**totals, "seconds": self._seconds, "site": site, "at_site": count}


def _site(op: Any) -> tuple[str, int] | None:
    frames = reversed(list(getattr(op, "traceback", None) or ()))
    made = ((each.filename, each.lineno) for each in frames if places.is_users(each.filename))
    return next(made, None) or next(iter(places.callers()), None)
