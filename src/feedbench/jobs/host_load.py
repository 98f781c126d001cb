"""Tells whether other programs took cores from a run, which makes all that it times look slower."""

import os
from time import monotonic

import psutil

from feedbench.machine import cores

_NOTABLE_SHARE, _SHORTEST_S = 0.25, 2


class HostLoad:
    """Counts the CPU time that other programs use from the moment that it is made."""

    def __init__(self) -> None:
        self._began, self._others_s = monotonic(), _others_cpu_s()

    def warnings(self, timed: str = "the pipelines") -> list[str]:
        """Returns a warning if they used much. Call it only once the jobs have ended.

        A process's CPU time counts as the run's own only from its end.
        """
        if (seconds := monotonic() - self._began) < _SHORTEST_S:
            return []
        usable, busy = cores.usable_cores(), (_others_cpu_s() - self._others_s) / seconds
        taken = busy - (cores.affinity_cores() - usable)  # a quota leaves some to others anyway
        if taken < _NOTABLE_SHARE * usable:
            return []
        return [
            f"Other programs used about {taken:.1f} of the {usable} cores, so {timed} look "
            "slower than they are. Run again on a quiet host."
        ]


def _others_cpu_s() -> float:
    by_core = psutil.cpu_times(percpu=True)
    mine = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(by_core))
    busy = (core.user + core.nice + core.system for n, core in enumerate(by_core) if n in mine)
    return float(sum(busy) - sum(os.times()[:4]))
