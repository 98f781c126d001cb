"""Runs several epochs of each pipeline, and watches its cache."""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from time import monotonic
from typing import Any

from feedbench.cache import isolation, size
from feedbench.cache.store import Store
from feedbench.commands.cache import conclusion, scenarios
from feedbench.commands.cache.result import CacheRows, add_paybacks, named_caches
from feedbench.commands.cache.rules import NamedCaches
from feedbench.commands.compare.candidate import Candidate, candidate_for
from feedbench.commands.compare.dispatch import Dispatcher
from feedbench.commands.compare.jobs.rigs.base import CacheOptions
from feedbench.commands.compare.plan import EpochPlan
from feedbench.commands.compare.request import Request, checked_request, names_in
from feedbench.commands.compare.result import CANNOT_WIN, Result
from feedbench.commands.compare.run import Comparison
from feedbench.errors import FeedbenchError, require_count
from feedbench.jobs import job
from feedbench.jobs.runner import JobFailed
from feedbench.machine import memory
from feedbench.names import DEFAULT_CACHE_EPOCHS, DEFAULT_TIMEOUT_S
from feedbench.pipelines._registry import PipelineSpec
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
    request = checked_request(
        work, named, epochs=epochs - 1, needs_tensorflow=bool(names), **options
    )
    if names and (advice := request.lack_for_model("tensorflow")):
        raise FeedbenchError(f"A scenario cannot run: {advice}")
    planted = [scenarios.spec_of(name, work) for name in dict.fromkeys(names)]
    return replace(request, specs=(request.specs if beside else []) + planted)


@dataclass(frozen=True)
class _HistoryJob:
    """Runs what came before a scenario. It is not isolated, since it is meant to leave files."""

    spec: PipelineSpec
    workload: Path
    world: int

    def run(self, context: job.Context) -> None:
        self.spec.users_function()(job.fetch(self.workload), self.world)


class CacheRun(Comparison):
    """One run of `cache`: a comparison that watches every epoch of each row's cache."""

    runs_side_jobs, shows_every_epoch = False, True

    def __init__(self, request: Request, began: float, *, keep: bool) -> None:
        self._prediction = _prediction(request)
        super().__init__(request, began)
        self._keep = keep
        self._named_logs: dict[tuple[Candidate, int], Path] = {}
        self._named: dict[tuple[Candidate, int], NamedCaches] = {}
        self._cache_rows = CacheRows(self._prediction)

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
                findings += self._cache_rows.describe(row, candidate, sized[row.gpus], named)
        add_paybacks(result.rows, by_label)
        # Wrong data and waiting follow from such a fault, and their own fixes would mislead.
        faulty = {(f.pipeline, f.gpus) for f in findings if f.code.startswith("cache-")}
        findings += [each for each in result.findings if (each.pipeline, each.gpus) not in faulty]
        result.command, result.prediction, result.findings = "cache", self._prediction, findings
        result.conclusion = conclusion.conclude(result.rows)
        return result

    def _candidate(self, spec: PipelineSpec) -> Candidate:
        native = "tensorflow" if scenarios.is_scenario(spec) else None
        return candidate_for(spec, self.request, native)

    def _add_synthetic_rows(self, dispatcher: Dispatcher) -> None:
        """Adds none, since the row with no cache is the yardstick here."""

    def _prepared(self, dispatcher: Dispatcher, epoch: EpochPlan) -> EpochPlan:
        if epoch.extent == "whole":  # with the last part batch, as a user's own cache has it
            epoch = replace(epoch, samples=len(self.request.work))
        super()._prepared(dispatcher, epoch)
        for candidate in dispatcher.running:
            if candidate.spec and (history := scenarios.history_of(candidate.spec)):
                with suppress(JobFailed):  # one of them is killed on purpose
                    earlier_run = _HistoryJob(history, dispatcher.sized(epoch)[1], epoch.gpus)
                    dispatcher.run(
                        f"Setting the scene for {candidate.label}", earlier_run, candidate
                    )
        return epoch

    def _watch(
        self, dispatcher: Dispatcher, candidate: Candidate, epoch: EpochPlan
    ) -> CacheOptions:
        assert candidate.spec is not None
        log = dispatcher.runner.scratch / f"named-{len(self._named_logs)}"
        log = self._named_logs.setdefault((candidate, epoch.gpus), log)
        # A cache that was made from the whole source would look stale beside a part of it.
        as_found = epoch.extent == "whole" or scenarios.is_scenario(candidate.spec)
        return CacheOptions(as_found, log, self._keep)

    def _after_repeat(self) -> None:
        for row, log in self._named_logs.items():
            if row not in self._named and log.exists():
                self._named[row] = named_caches(isolation.ranks_by_prefix(log))
        super()._after_repeat()

    def _weigh_caches(self) -> None:
        """Does nothing, since the prediction says more."""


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
