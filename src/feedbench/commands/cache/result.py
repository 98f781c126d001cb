"""Adds what was read of each row's cache to a comparison's Result, which `cache` shares."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from feedbench.cache import growth
from feedbench.cache.growth import CacheReading
from feedbench.cache.inspection import inspect_cache
from feedbench.commands.cache import rules
from feedbench.commands.cache.rules import NamedCaches
from feedbench.commands.compare.candidate import Candidate, Repeat
from feedbench.commands.compare.result import Row
from feedbench.commands.compare.rows import data
from feedbench.data import states
from feedbench.data.encoded import FileSource
from feedbench.errors import FeedbenchError
from feedbench.report.finding import Finding
from feedbench.workloads.workload import Workload

_CURVE_POINTS = 400
_SUBSET_NOTE = "it started with no cache, since the one at its path is not of this run's samples"


def named_caches(ranks_by_prefix: Mapping[Path, set[int]], work: Workload) -> NamedCaches:
    """Inspects the paths that a row's ranks gave to `Dataset.cache`."""
    caches = []
    for prefix in ranks_by_prefix:
        with suppress(FeedbenchError):
            caches.append(inspect_cache(prefix))
    return NamedCaches(
        [each for each in caches if each.state != "absent"],
        [prefix for prefix, ranks in ranks_by_prefix.items() if len(ranks) > 1],
        sorted({prefix.parent for prefix in ranks_by_prefix if not prefix.parent.is_dir()}),
        {c.prefix: _changed_since(work, c.modified) for c in caches if c.state == "complete"},
    )


def describe_cache(
    row: Row, candidate: Candidate, work: Workload, named: NamedCaches, prediction: dict[str, Any]
) -> list[Finding]:
    """Adds the cache, the epochs and the curve to a row, and returns its findings."""
    runs, rise = candidate.runs[row.gpus], None
    row.notes += [
        f"its cache's folder {folder} does not exist, so outside feedbench it would fail"
        for folder in named.missing_folders
    ]
    if row.repeats:
        _add_readings(row, runs.repeats, counts_reads=isinstance(work.source, FileSource))
    if row.repeats and (first := runs.repeats[0].cache_samples[0]).kinds:
        ends, rise = _epoch_ends(runs.repeats[0]), first.rise
        whole = ends[-1].cache_bytes * (prediction["memory_bytes"] / data.predicted_bytes(work))
        row.cache = {
            "kind": " and ".join(first.kinds),
            "verdict": growth.verdict(ends, first.most_elements / len(work)),
            "started": "found" if first.curve[0].cache_bytes else "empty",
            "fills": int(ends[-1].fills),
            "source_bytes": data.stored_bytes(work.source),
            "elements": first.most_elements,
            "whole_source_bytes": round(min(whole, data.budget_bytes(row.settings))),
            "payback_epochs": None,
            "saved_s_per_epoch": None,
        }
    as_found = bool(runs.watch and runs.watch.as_found)
    if not as_found and any(each.state in ("complete", "damaged") for each in named.caches):
        row.notes.append(_SUBSET_NOTE)
    sound_when_fresh = candidate.checked is not None and not candidate.checked.problems
    is_wrong = as_found and sound_when_fresh and bool(row.reasons)
    findings = rules.findings(rules.CacheContext(row, named, prediction, rise, is_wrong))
    if rules.failed_on_a_lock(row):  # tf.data's own words name our private copy
        row.reasons = ["tf.data found its cache locked, and raised AlreadyExistsError"]
    return findings


def add_paybacks(rows: Sequence[Row], candidates: Mapping[str, Candidate]) -> None:
    """Adds what each stable cache saves against its framework's first row with no cache."""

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
    """Adds a row's epochs and curve. Times are the repeats' means, and sizes the first one's."""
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
    """Returns each epoch's last reading, summed over the processes, at the first one's time."""
    ends = np.array([each.epoch_ends for each in repeat.cache_samples])
    return [
        CacheReading(own[0], *total[1:]) for own, total in zip(ends[0], ends.sum(0), strict=True)
    ]


def _summed_curve(repeat: Repeat) -> list[CacheReading]:
    own, *others = (np.array(each.curve, float) for each in repeat.cache_samples)
    for other in others:
        own[:, 1:] += other[np.searchsorted(other[:, 0], own[:, 0]).clip(0, len(other) - 1), 1:]
    return [CacheReading(*point) for point in own.tolist()]


def _changed_since(work: Workload, moment: float | None) -> list[str]:
    paths = dict.fromkeys(work.source.files())
    return [path for path in paths if moment and states.stat(path).st_mtime > moment]
