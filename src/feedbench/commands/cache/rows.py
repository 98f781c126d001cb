"""Adds to a Result's rows what was read of their caches."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from feedbench.cache import growth, size, states
from feedbench.cache.growth import CacheReading
from feedbench.cache.inspection import Inspection, inspect_cache
from feedbench.commands.cache import rules
from feedbench.commands.compare.candidate import Candidate, Repeat
from feedbench.commands.compare.result import Row
from feedbench.data.source import FileSource
from feedbench.errors import FeedbenchError
from feedbench.report.finding import Finding
from feedbench.workloads.workload import Workload

_CURVE_POINTS = 400
_SUBSET_NOTE = "it started with no cache, since the one at its path is not of this run's samples"


@dataclass(frozen=True)
class Found:
    """What is at the paths that a builder gave to `Dataset.cache`."""

    caches: list[Inspection]
    shared: list[Path]  # named by more than one replica
    missing_folders: list[Path]


def found_at(ranks_by_prefix: Mapping[Path, set[int]]) -> Found:
    caches = []
    for prefix in ranks_by_prefix:
        with suppress(FeedbenchError):
            caches.append(inspect_cache(prefix))
    return Found(
        [each for each in caches if each.state != "absent"],
        [prefix for prefix, ranks in ranks_by_prefix.items() if len(ranks) > 1],
        sorted({prefix.parent for prefix in ranks_by_prefix if not prefix.parent.is_dir()}),
    )


class Study:
    """Remembers what it learns of the source's files, since a result is made many times."""

    def __init__(self, prediction: Mapping[str, Any]) -> None:
        self._prediction = prediction
        self._source_bytes = cache(size.source_bytes)
        self._scale_to_whole = cache(
            lambda work: prediction["memory_bytes"] / size.predict(work).memory_bytes
        )
        self._changed_since = cache(_changed_since)

    def describe(
        self, row: Row, candidate: Candidate, work: Workload, found: Found
    ) -> list[Finding]:
        repeats = candidate.runs[row.gpus].repeats if row.repeats else []
        findings = rules.of_locks(row, found.caches)
        findings += rules.of_shared_paths(row, found.shared)
        row.notes += [
            f"its cache's folder {folder} does not exist, so outside feedbench it would fail"
            for folder in found.missing_folders
        ]
        if rules.failed_on_a_lock(row):  # tf.data's own words name our private copy
            row.reasons = ["tf.data found its cache locked, and raised AlreadyExistsError"]
        if repeats:
            _add_readings(row, repeats, counts_reads=isinstance(work.source, FileSource))
        if repeats and (probed := repeats[0].probed[0]).kinds:
            ends = _epoch_ends(repeats[0])
            whole = ends[-1].cache_bytes * self._scale_to_whole(work)
            row.cache = {
                "kind": " and ".join(probed.kinds),
                "verdict": growth.verdict(ends, probed.most_elements / len(work)),
                "started": "found" if repeats[0].probed[0].curve[0].cache_bytes else "empty",
                "fills": int(ends[-1].fills),
                "source_bytes": self._source_bytes(work.source),
                "elements": probed.most_elements,
                "whole_source_bytes": round(
                    min(whole, 1e6 * (row.settings.get("budget_mb") or math.inf))
                ),
                "payback_epochs": None,
                "saved_s_per_epoch": None,
            }
            findings += rules.of_growth(row, probed.rise, self._prediction)
        for each in found.caches:
            if each.state in ("complete", "damaged"):
                findings += self._staleness(row, candidate, work, each)
        # Each replica's cache has the same fault.
        return list({finding.code: finding for finding in reversed(findings)}.values())[::-1]

    def _staleness(
        self, row: Row, candidate: Candidate, work: Workload, found: Inspection
    ) -> list[Finding]:
        was_served = candidate.runs[row.gpus].as_found
        if not was_served and _SUBSET_NOTE not in row.notes:
            row.notes.append(_SUBSET_NOTE)
        sound_when_fresh = candidate.checked is not None and not candidate.checked.problems
        wrong = row.reasons[0] if was_served and sound_when_fresh and row.reasons else None
        return rules.of_staleness(row, found, wrong, self._changed_since(work, found.modified))


def add_paybacks(rows: Sequence[Row], candidates: Mapping[str, Candidate]) -> None:
    """Against the first row of the same framework that has no cache."""

    def seconds(row: Row) -> list[list[float]]:
        repeats = candidates[row.pipeline].runs[row.gpus].repeats
        return [repeat.epoch_seconds.tolist() for repeat in repeats]

    sound = [row for row in rows if row.status == "ok" and row.by_epoch]
    uncached = {(row.gpus, row.framework): row for row in reversed(sound) if not row.cache}
    for row in sound:
        yardstick = uncached.get((row.gpus, row.framework))
        if row.cache and row.cache["verdict"] == growth.STABLE and yardstick:
            epochs, saved = growth.payback(seconds(row), seconds(yardstick))
            row.cache |= {"payback_epochs": epochs, "saved_s_per_epoch": saved}


def _add_readings(row: Row, repeats: Sequence[Repeat], *, counts_reads: bool) -> None:
    """Times are means over the repeats; sizes are the first repeat's."""
    first, ends = repeats[0], _epoch_ends(repeats[0])
    seconds = np.mean([repeat.epoch_seconds for repeat in repeats], axis=0)
    idle = np.mean([repeat.epoch_idle_fractions for repeat in repeats], axis=0)
    curve = _summed_curve(first)

    def read(amount: float) -> int | None:
        return int(amount) if counts_reads and math.isfinite(amount) else None

    row.by_epoch = [
        {
            "seconds": float(seconds[epoch]),
            "idle_fraction": float(idle[epoch]),
            "cache_bytes": int(end.cache_bytes),
            "cache_growth_bytes": int(end.cache_bytes - start.cache_bytes),
            "written_bytes": int(end.written_bytes - start.written_bytes),
            "memory_bytes": int(end.memory_bytes),
            "source_bytes_read": read(end.source_bytes_read - start.source_bytes_read),
        }
        for epoch, (start, end) in enumerate(zip([curve[0], *ends], ends, strict=False))
    ]
    edges = [curve[0].moment, *(end.moment for end in ends)]
    thinned = sorted({*curve[:: math.ceil(len(curve) / _CURVE_POINTS)], *ends})
    points = [each for each in thinned if each.moment <= edges[-1]]
    moments = np.array([each.moment for each in points])
    row.curve = {
        "epoch": np.interp(moments, edges, range(len(edges))).round(4).tolist(),
        "seconds": (moments - edges[0]).round(3).tolist(),
        "cache_bytes": [int(each.cache_bytes) for each in points],
        "written_bytes": [int(each.written_bytes) for each in points],
        "memory_bytes": [int(each.memory_bytes) for each in points],
        "source_bytes_read": [read(each.source_bytes_read) for each in points],
    }


def _epoch_ends(repeat: Repeat) -> list[CacheReading]:
    """Summed over the job's processes, at the first one's moments."""
    ends = np.array([each.epoch_ends for each in repeat.probed])
    return [
        CacheReading(own[0], *total[1:]) for own, total in zip(ends[0], ends.sum(0), strict=True)
    ]


def _summed_curve(repeat: Repeat) -> list[CacheReading]:
    own, *others = (np.array(each.curve, float) for each in repeat.probed)
    for other in others:
        own[:, 1:] += other[np.searchsorted(other[:, 0], own[:, 0]).clip(0, len(other) - 1), 1:]
    return [CacheReading(*point) for point in own.tolist()]


def _changed_since(work: Workload, moment: float | None) -> list[str]:
    paths = dict.fromkeys(work.source.paths if isinstance(work.source, FileSource) else [])
    return [path for path in paths if moment and states.stat(path).st_mtime > moment]
