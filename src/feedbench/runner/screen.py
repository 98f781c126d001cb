"""Reads each sample of a run once before any row does.

So a bad sample is named before timing starts, whichever decoder would have met it, and the first
row does not pay for a disk that the later ones find cached.
"""

from feedbench.data import screening, stored
from feedbench.data.found import Bad
from feedbench.data.source import Array, SampleSource
from feedbench.workloads.workload import Workload, resized, rows_for, taken


class Screen:
    """For one source, of which a run may use a small part."""

    def __init__(self) -> None:
        self._good: set[int] = set()
        self.bad: dict[int, Bad] = {}

    def sized(self, work: Workload, samples: int) -> Workload:
        """Where bad samples are skipped, the next good one takes each one's place."""
        if isinstance(work.source, SampleSource):
            rows = rows_for(samples, len(work))
            while places := self._places_of_bad(work, work.source, rows):
                rows[places] = (rows[places] + 1) % len(work)
            return taken(work, rows)
        work = resized(work, samples)
        if isinstance(array := getattr(work.source, "array", None), stored.StoredRows):
            for _ in stored.blocks(array):
                pass
        return work

    def _places_of_bad(self, work: Workload, source: SampleSource, rows: Array) -> list[int]:
        unseen = sorted(set(rows.tolist()) - self._good - self.bad.keys())
        for row, error in screening.verdicts(source, unseen):
            if error is None:
                self._good.add(row)
            elif work.skips_bad:
                self.bad[row] = error.bad
            else:
                raise error
        if self.bad and not self._good:
            raise screening.none_readable(source, next(iter(self.bad.values())))
        return [place for place, row in enumerate(rows.tolist()) if row in self.bad]
