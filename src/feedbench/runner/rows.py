"""From what is known of each candidate to the Result's rows and findings."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict

import numpy as np

from feedbench.analysis.ids import MIXING_FLOOR
from feedbench.analysis.problem import Problem
from feedbench.data.source import FileSource
from feedbench.errors import plural
from feedbench.report import findings
from feedbench.report.result import SYNTHETIC, Finding, Row
from feedbench.runner.candidate import Candidate, Repeat
from feedbench.runner.request import Request
from feedbench.workloads.workload import Workload

CANNOT_WIN = "cannot win: "
_AVERAGED = (
    "samples_per_s",
    "idle_fraction",
    "input_wait_fraction",
    "replica_wait_fraction",
    "other_idle_fraction",
    "slowest_input_wait_fraction",
    "first_step_s",
    "warmup_s",
)


def rows_and_findings(
    request: Request,
    candidates: Sequence[Candidate],
    sized: Mapping[int, Workload],
    why_unrun: str,
) -> tuple[list[Row], list[Finding]]:
    rows, found = [], []
    for gpus in request.gpus:
        for candidate in candidates:
            problems = _problems(candidate, gpus)
            row = _row(candidate, gpus, problems, why_unrun)
            if candidate.spec and row.status != "skipped":
                _describe_pipeline(row, candidate, request, sized.get(gpus))
                found += findings.from_problems(row, problems)
                if request.device.step_ms != 0:  # flat out, there is nothing but input to wait for
                    name = candidate.spec.name if candidate.spec.stock else None
                    decodes = isinstance(request.work.source, FileSource)
                    found += findings.input_bound(row, name, decodes=decodes)
            rows.append(row)
    _add_ratios(rows)
    return rows, found


def _problems(candidate: Candidate, gpus: int) -> list[Problem]:
    checked = candidate.checked.problems if candidate.checked else []
    return checked or candidate.runs[gpus].problems


def _row(candidate: Candidate, gpus: int, problems: list[Problem], why_unrun: str) -> Row:
    runs, row = candidate.runs[gpus], Row(candidate.label, gpus, candidate.framework, "ok")
    failure = candidate.failure or runs.failure
    if problems:
        row.status, row.reasons = "different", [problem.text for problem in problems]
    elif failure:
        row.status, row.reasons = "failed", [failure]
    elif not runs.repeats:
        row.status, row.reasons = "skipped", [candidate.missing or why_unrun]
    if runs.repeats and not failure:
        _add_timings(row, runs.repeats)
    if candidate.losses:
        row.check_loss, row.reference_loss = (_finite(each[-1]) for each in candidate.losses)
    return row


def _add_timings(row: Row, repeats: list[Repeat]) -> None:
    row.repeats = [asdict(repeat.measurement) for repeat in repeats]
    for name in _AVERAGED:
        setattr(row, name, statistics.fmean(repeat[name] for repeat in row.repeats))
    if len(repeats) > 1:
        row.samples_per_s_stdev = statistics.stdev(each["samples_per_s"] for each in row.repeats)
    pooled = np.concatenate([repeat.step_ms for repeat in repeats])
    row.step_p50_ms, row.step_p99_ms = np.percentile(pooled, [50, 99]).tolist()
    row.idle_method = repeats[0].idle_method
    row.startup_s = statistics.fmean(repeat.startup_s for repeat in repeats)
    row.peak_memory_bytes = max(repeat.memory_bytes for repeat in repeats)
    row.cache_bytes_by_epoch = repeats[0].cache_bytes_by_epoch
    if row.pipeline != SYNTHETIC:
        row.mixing = statistics.fmean(repeat.mixing for repeat in repeats)


def _describe_pipeline(
    row: Row, candidate: Candidate, request: Request, work: Workload | None
) -> None:
    spec, checked = candidate.spec, candidate.checked
    assert spec is not None
    resolved = spec.resolved_settings(request.work, row.gpus)
    settings = vars(resolved) if resolved else spec.settings
    row.settings = {
        k: v if isinstance(v, int | str | None) else str(v) for k, v in settings.items()
    }
    if checked:
        row.worst_sample_error = _finite(checked.worst_error)
    if not row.repeats:
        return
    if spec.stock and spec.stock.reader and work and isinstance(work.source, FileSource):
        odd = np.flatnonzero(work.source.needs_reference_decoder(spec.stock.reader))
        row.reference_decoded_files = len({work.source.paths[sample] for sample in odd})
        if row.reference_decoded_files:
            files = plural(row.reference_decoded_files, "file")
            row.notes.append(f"{files} in unusual formats went through the reference decoder")
    if spec.stock and spec.name == "dali" and request.device.kind != "cuda":
        row.notes.append("CPU operators; with a GPU, most of its work would run there")
    waits = row.idle_method == "host" or (checked and checked.uses_session)
    if waits and request.device.in_flight > 1:
        row.notes.append("its loop cannot run ahead, so one step was in flight")
    if row.status == "ok" and row.mixing is not None and row.mixing < MIXING_FLOOR:
        row.notes.append(f"{CANNOT_WIN}its order mixes at {row.mixing:.2f}, under {MIXING_FLOOR}")
    if row.status == "ok" and not candidate.losses:
        row.notes.append("its loss was not checked, since no framework is installed")


def _add_ratios(rows: list[Row]) -> None:
    rates = {(row.pipeline, row.framework, row.gpus): row.samples_per_s for row in rows}
    for row in rows:
        if row.samples_per_s:
            if ceiling := rates.get((SYNTHETIC, row.framework, row.gpus)):
                row.ceiling_share = row.samples_per_s / ceiling
            if single := rates.get((row.pipeline, row.framework, 1)):
                row.scaling_efficiency = row.samples_per_s / (row.gpus * single)


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
