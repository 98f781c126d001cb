"""Reads each sample of a run once before any row does.

So a bad sample is named before timing starts, whichever decoder would have met it, and the first
row does not pay for a disk that the later ones find cached.
"""

import numpy as np

from feedbench.data import screening
from feedbench.data.found import Bad
from feedbench.data.source import Array
from feedbench.workloads.workload import Workload, resized, rows_for, taken


class Screen:
    """Remembers which samples of one source were read and which are bad. A run may use few."""

    def __init__(self) -> None:
        self._seen: Array = np.empty(0, np.int64)
        self.bad: dict[int, Bad] = {}

    @property
    def checked(self) -> int:
        return len(self._seen)

    def sized(self, work: Workload, samples: int, pieces: int = 1) -> Workload:
        """Returns the workload with this many samples, all of them readable.

        Where bad samples are skipped, others that are drawn at random take their places. A source
        with blocks gives at least `pieces` of them, and the next good samples take those places.
        """
        if not screening.needs_screening(work.source):
            return resized(work, samples)
        if (blocks := work.source.blocks) is not None:
            while True:
                good = np.delete(np.arange(len(work)), list(self.bad))
                rows = good[rows_for(samples, len(good), blocks[good], pieces)]
                if not self._are_bad(work, rows).any():
                    return taken(work, rows)
        rows = rows_for(samples, len(work))
        random = np.random.default_rng(work.seed)
        while (is_bad := self._are_bad(work, rows)).any():
            is_spare = np.ones(len(work), bool)
            is_spare[rows] = is_spare[list(self.bad)] = False
            spare = np.flatnonzero(is_spare) if is_spare.any() else np.unique(rows[~is_bad])
            rows[is_bad] = np.resize(random.permutation(spare), is_bad.sum())
        return taken(work, rows)

    def _are_bad(self, work: Workload, rows: Array) -> Array:
        unseen = np.setdiff1d(rows, self._seen)
        for row, error in screening.verdicts(work.source, map(int, unseen)):
            if error and not work.skips_bad:
                raise error
            if error:
                self.bad[row] = error.bad
        self._seen = np.union1d(self._seen, unseen)
        if len(self.bad) == len(self._seen):
            raise screening.none_readable(work.source, next(iter(self.bad.values())))
        return np.isin(rows, list(self.bad))
