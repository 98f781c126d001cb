"""One comparison from start to end, with its result saved as it grows."""

import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from time import monotonic

from feedbench import frameworks, home
from feedbench.cache import size
from feedbench.errors import FeedbenchError, plural
from feedbench.names import DEFAULT_BUDGET_S, DEFAULT_TIMEOUT_S
from feedbench.pipelines._registry import PipelineSpec
from feedbench.report.conclusion import conclude
from feedbench.report.result import Result
from feedbench.runner import checking, timing
from feedbench.runner.bench import Bench
from feedbench.runner.candidate import Candidate, Runs
from feedbench.runner.children import Children, OutOfTime
from feedbench.runner.plan import EpochPlan
from feedbench.runner.request import Request, checked_request
from feedbench.runner.rows import rows_and_findings
from feedbench.runner.timed_job import Watch
from feedbench.workloads.workload import Workload, resized


def compare(
    work: Workload,
    pipelines: Iterable[str] | None = None,
    *,
    gpus: int | Iterable[int] = 1,
    device: str | None = None,
    step_ms: float | None = None,
    epochs: int | None = None,
    repeats: int | None = None,
    budget_s: float | None = None,
    timeout_s: float = DEFAULT_TIMEOUT_S,
    tile: bool = True,
    in_flight: int = 1,
) -> Result:
    """Checks that the pipelines deliver the same data, then times each on the same model.

    The arguments are the options of `feedbench compare`. A pipeline that fails or differs is a
    row with that status, not an exception.
    """
    request = checked_request(
        work,
        pipelines,
        gpus=gpus,
        device=device,
        step_ms=step_ms,
        epochs=epochs,
        repeats=repeats,
        budget_s=budget_s,
        timeout_s=timeout_s,
        tile=tile,
        in_flight=in_flight,
    )
    return run_quietly(Comparison(request, began=monotonic()))


def run_quietly(comparison: "Comparison") -> Result:
    try:
        return comparison.run(progress=lambda title: None)
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(f"The finished rows are in {comparison.saved}.")
        raise


class Comparison:
    def __init__(self, request: Request, began: float) -> None:
        self.request, self.began, self._created = request, began, datetime.now(UTC)
        stamp = f"{self._created:%Y%m%d-%H%M%S}-"
        folder = Path(tempfile.mkdtemp(prefix=stamp, dir=home.folder("runs")))
        self.log, self.saved = folder / "log.txt", folder / "result.json"
        self._candidates = [self._candidate(spec) for spec in request.specs]
        self._sized: dict[EpochPlan, Workload] = {}
        self._warnings = list(_crowding(request))
        self._finished = False

    def run(self, progress: Callable[[str], None]) -> Result:
        request, scratch = self.request, home.new_scratch()
        hide_gpus = request.device.kind != "cuda"
        children = Children(scratch, self.log, request.timeout_s, hide_gpus=hide_gpus)
        try:
            with closing(children), suppress(OutOfTime):
                self._stages(
                    Bench(request, self._candidates, children, scratch, self.began, progress)
                )
            self._finished = True
        except OSError as error:
            raise FeedbenchError(
                f"The run stopped: {error}. If space ran out, free some or set FEEDBENCH_HOME to "
                f"another folder. Any finished rows are in {self.saved}."
            ) from error
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
            self._remove_caches_of_killed_jobs(scratch.parent)
            self._save()
        return self.result()

    def result(self) -> Result:
        """What is known so far."""
        request, work = self.request, self.request.work
        budget_s, device = request.budget_s or DEFAULT_BUDGET_S, asdict(request.device)
        why_unrun = "the run was stopped first"
        if self._finished:
            why_unrun = f"the time budget of {budget_s:g} s ran out first. Raise --budget"
        sized = {epoch.gpus: each for epoch, each in self._sized.items()}
        rows, findings = rows_and_findings(request, self._candidates, sized, why_unrun)
        return Result(
            created=self._created.isoformat(timespec="seconds"),
            workload={
                "name": work.name,
                "data": work.source.origin,
                "generated": work.source.generated,
                "samples": len(work),
                "classes": work.source.classes,
                "batch_size": work.batch_size,
                "seed": work.seed,
            },
            device=device,
            machine=request.machine,
            run={
                "finished": self._finished,
                "elapsed_s": monotonic() - self.began,
                "budget_s": budget_s,
                "log": str(self.log),
                "cache_state": "empty",
            },
            epochs=[asdict(epoch) for epoch in self._sized],
            rows=rows,
            findings=findings,
            warnings=list(self._warnings),
            conclusion=conclude(rows, device),
        )

    def _stages(self, bench: Bench) -> None:
        warn = self._warnings.append
        checking.check_candidates(bench)
        self._add_synthetic_rows(bench)
        bench.children.prepare([each.modules for each in bench.running])
        if not bench.running:
            return
        prepared = [self._prepared(bench, epoch) for epoch in timing.planned_epochs(bench, warn)]
        self._warn_of_memory(warn)
        timing.time_in_turns(bench, prepared, self._watch, warn, self._after_repeat)

    def _prepared(self, bench: Bench, epoch: EpochPlan) -> timing.Prepared:
        bench.progress(f"Preparing the data for {plural(epoch.gpus, 'replica')}")
        work = self._sized[epoch] = resized(self.request.work, epoch.samples)
        return timing.Prepared(epoch, work, bench.store(work, f"on-{epoch.gpus}"))

    def _watch(self, bench: Bench, candidate: Candidate, epoch: EpochPlan) -> Watch | None:
        return None

    def _after_repeat(self) -> None:
        self._save()

    def _warn_of_memory(self, warn: Callable[[str], None]) -> None:
        """A subset fits where the whole source may not."""
        if any(spec.stock and spec.name == "datasets_memory" for spec in self.request.specs):
            try:
                size.require_memory(size.predict(self.request.work).memory_needed_bytes, "")
            except FeedbenchError as refusal:
                warn(f"Warning: datasets_memory cannot hold the whole source. {refusal}")

    def _candidate(self, spec: PipelineSpec | None, framework: str | None = None) -> Candidate:
        candidate = Candidate(spec, framework, {gpus: Runs() for gpus in self.request.gpus})
        if spec and spec.stock:
            needs = spec.stock.requirement
            candidate.framework = needs.framework
            candidate.missing = None if needs.installed else needs.advice
        return candidate

    def _add_synthetic_rows(self, bench: Bench) -> None:
        if self.request.device.step_ms == 0:  # flat out there is no ceiling
            return
        used = {candidate.framework for candidate in bench.running}
        in_order = [name for name in (*frameworks.FOR_MODELS, None) if name in used]
        self._candidates += [self._candidate(None, name) for name in in_order]

    def _remove_caches_of_killed_jobs(self, scratch_home: Path) -> None:
        for folder in [scratch_home, *self.request.cache_directories]:
            home.remove_orphaned_scratch(folder)

    def _save(self) -> None:
        # This copy is a safety net; a full disk must not cost the table as well.
        with suppress(FeedbenchError):
            self.result().save(self.saved)


def _crowding(request: Request) -> Iterator[str]:
    replicas, cores = request.gpus[-1], request.machine["usable_cores"]
    if replicas > cores:
        yield (
            f"Warning: {replicas} replicas share {plural(cores, 'core')}. A host with more cores "
            "would scale better."
        )
