"""Runs several epochs of each pipeline, and watches its cache."""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, replace
from itertools import product
from time import monotonic
from typing import Any

from feedbench.cache import isolation, size
from feedbench.cache.store import Store
from feedbench.commands.cache import conclusion, scenarios
from feedbench.commands.cache.result import add_paybacks, describe_cache, named_caches
from feedbench.commands.cache.rules import NamedCaches
from feedbench.commands.compare.candidate import Candidate, candidate_for
from feedbench.commands.compare.dispatch import Dispatcher
from feedbench.commands.compare.jobs.rigs.base import CacheOptions
from feedbench.commands.compare.plan import EpochPlan
from feedbench.commands.compare.request import Request, names_in
from feedbench.commands.compare.result import CANNOT_WIN, Result
from feedbench.commands.compare.run import Comparison
from feedbench.errors import FeedbenchError, require_count
from feedbench.jobs.runner import JobFailed
from feedbench.machine import memory
from feedbench.names import DEFAULT_CACHE_EPOCHS, DEFAULT_TIMEOUT_S
from feedbench.workloads.workload import Workload

_PIPELINES = ("datasets", "datasets_memory", "datasets_disk")
_BESIDE_A_SCENARIO = ("datasets", "datasets_disk")


def cache_growth(
    work: Workload,
    pipelines: Iterable[str] | None = None,
    *,
    scenario: str | Iterable[str] | None = None,
    gpus: int | Iterable[int] = 1,
    device: str | None = None,
    step_ms: float | None = None,
    epochs: int = DEFAULT_CACHE_EPOCHS,
    repeats: int = 1,
    budget_s: float | None = None,
    timeout_s: float = DEFAULT_TIMEOUT_S,
    tile: bool = True,
    in_flight: int = 1,
    keep: bool = False,
    cold: bool = False,
) -> Result:
    """Runs each pipeline for `epochs` epochs, and says what its cache did and what it saved.

    The arguments are the options of `feedbench cache`.
    """
    options = {name: value for name, value in locals().items() if name != "keep"}
    return CacheRun(growth_request(**options), monotonic(), keep=keep).run()


def growth_request(
    work: Workload,
    pipelines: Iterable[str] | None,
    scenario: str | Iterable[str] | None,
    epochs: int,
    **options: Any,
) -> Request:
    """Returns a comparison's request for these pipelines and scenarios."""
    require_count("The number of epochs, with the one that fills the cache,", epochs, minimum=2)
    names = names_in(scenario or [])
    if pipelines is None:
        pipelines = _BESIDE_A_SCENARIO if names else _PIPELINES
    beside = names_in(pipelines)
    named = None if names and not beside else beside
    request = Request(work, named, epochs=epochs - 1, needs_tensorflow=bool(names), **options)
    if names and (advice := request.lack_for_model("tensorflow")):
        raise FeedbenchError(f"A scenario cannot run: {advice}")
    planted = [scenarios.spec_of(name, work) for name in dict.fromkeys(names)]
    request.specs = (request.specs if beside else []) + planted
    return request


class CacheRun(Comparison):
    """One run of `cache`: a comparison that watches every epoch of each row's cache."""

    is_race = False  # the row with no cache is the yardstick, and the prediction says what fits

    def __init__(self, request: Request, began: float, *, keep: bool) -> None:
        self._prediction = _prediction(request)
        super().__init__(request, began)
        self._candidates = [
            candidate_for(spec, request, "tensorflow" if scenarios.is_scenario(spec) else None)
            for spec in request.specs
        ]
        self._keep = keep
        self._named: dict[tuple[Candidate, int], NamedCaches] = {}

    def result(self) -> Result:
        result = super().result()
        sized = {epoch.gpus: work for epoch, work in self._sized.items()}
        by_label = {candidate.label: candidate for candidate in self._candidates}
        findings = []
        for row in result.rows:
            row.notes = [note.removeprefix(CANNOT_WIN) for note in row.notes]  # it is no race
            if row.gpus in sized:
                candidate = by_label[row.pipeline]
                named = self._named.get((candidate, row.gpus)) or NamedCaches()
                findings += describe_cache(row, candidate, sized[row.gpus], named, self._prediction)
        add_paybacks(result.rows, by_label)
        # Wrong data and waiting follow from such a fault, and their own fixes would mislead.
        faulty = {(f.pipeline, f.gpus) for f in findings if f.code.startswith("cache-")}
        findings += [each for each in result.findings if (each.pipeline, each.gpus) not in faulty]
        result.command, result.prediction, result.findings = "cache", self._prediction, findings
        result.conclusion = conclusion.conclude(result.rows)
        return result

    def save(self) -> None:
        """Inspects the caches that a row has named for the first time, and saves the result."""
        for (epoch, work), candidate in product(self._sized.items(), self._candidates):
            row, watch = (candidate, epoch.gpus), candidate.runs[epoch.gpus].watch
            if watch and row not in self._named and watch.named_log.exists():
                self._named[row] = named_caches(isolation.ranks_by_prefix(watch.named_log), work)
        super().save()

    def _prepare(self, dispatcher: Dispatcher, epoch: EpochPlan) -> None:
        if epoch.extent == "whole":  # with the last part batch, as a user's own cache has it
            epoch = replace(epoch, samples=len(self.request.work))
        super()._prepare(dispatcher, epoch)
        for number, candidate in enumerate(dispatcher.running):
            assert candidate.spec is not None
            # A cache that was made from the whole source would look stale beside a part of it.
            as_found = epoch.extent == "whole" or scenarios.is_scenario(candidate.spec)
            log = dispatcher.runner.scratch / f"named-{number}-on-{epoch.gpus}"
            candidate.runs[epoch.gpus].watch = CacheOptions(as_found, log, self._keep)
            if history := scenarios.history_of(candidate.spec):
                earlier = scenarios.HistoryJob(history, dispatcher.sized(epoch)[1], epoch.gpus)
                with suppress(JobFailed):  # one of them is killed on purpose
                    dispatcher.run(f"Setting the scene for {candidate.label}", earlier, candidate)


def _prediction(request: Request) -> dict[str, Any]:
    folder = next(iter(request.cache_directories), None) or Store.at(None).root
    room = memory.room()
    return asdict(size.predict(request.work)) | {
        "folder": str(folder),
        "free_disk_bytes": shutil.disk_usage(folder).free,
        "free_memory_bytes": room.free,
        "memory_limit_bytes": room.limit,
        "memory_limited_by": room.limited_by,
    }
