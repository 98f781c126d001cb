"""From what is known of each candidate to the Result's rows and findings."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import NamedTuple

import numpy as np

from feedbench.commands.compare import rules as findings
from feedbench.commands.compare import standing
from feedbench.commands.compare.candidate import Candidate, Repeat, Runs
from feedbench.commands.compare.checks.ids import MIXING_FLOOR
from feedbench.commands.compare.checks.problem import Problem
from feedbench.commands.compare.request import Request
from feedbench.commands.compare.result import CANNOT_WIN, SYNTHETIC, Row
from feedbench.commands.compare.rows import data, kernels
from feedbench.commands.compare.rows.capacity import Capacity
from feedbench.commands.compare.rows.scaling import add_gpus_fed, add_scaling
from feedbench.data.own import OwnSource
from feedbench.data.source import TextSource
from feedbench.machine import gpu_watch
from feedbench.report.finding import Finding
from feedbench.timing.metrics import Measurement
from feedbench.workloads.workload import Workload

_NOTABLE_LOCK_STEP = 0.03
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


class Outcome(NamedTuple):
    rows: list[Row]
    findings: list[Finding]
    kernel_problems: list[str] | None  # None where no kernels were to be timed


def outcome(
    request: Request,
    candidates: Sequence[Candidate],
    sized: Mapping[int, Workload],
    hosts: Sequence[str],
    why_unrun: str,
    capacities: Mapping[str, Capacity],
    *,
    is_profiled: bool,
) -> Outcome:
    rows = {
        (candidate, gpus): _row(candidate, gpus, request.work_on(gpus).batch_size, why_unrun)
        for gpus in request.gpus
        for candidate in candidates
    }
    add_scaling(rows, request, hosts)
    for (candidate, gpus), row in rows.items():
        if hosts and not candidate.spec and request.device.kind == "emulated":
            row.notes += _cost_of_lock_step(row)
        if candidate.spec and row.status != "skipped":
            _describe_pipeline(row, candidate, request, sized.get(gpus))
        if known := capacities.get(row.pipeline):
            row.cache_fits_whole_source = known.fits
            row.notes += [known.note] if known.note else []
    every_row, kernel_problems = list(rows.values()), None
    if is_profiled:
        timed = [(row, each.runs[gpus]) for (each, gpus), row in rows.items() if row.repeats]
        kernel_problems = _add_kernels(timed)
    if request.device.step_ms != 0:  # flat out, there is nothing but input to wait for
        standing.add_verdicts(every_row)
    if request.device.kind != "cpu":  # where the loaders, flat out, had the model's cores too
        for candidate in candidates:
            add_gpus_fed([rows[candidate, gpus] for gpus in request.gpus], hosts)
    found = []
    for (candidate, gpus), row in rows.items():
        if candidate.spec and row.status != "skipped":
            found += findings.from_problems(row, _problems(candidate, gpus))
            found += findings.straggler(row)
            found += findings.input_bound(row, every_row, data.kind_of_work(request.work))
            found += findings.read_amplification(row, request.work.source.found.details)
    return Outcome(every_row, found, kernel_problems)


def _cost_of_lock_step(synthetic: Row) -> list[str]:
    if (lost := 1 - (synthetic.scaling_efficiency or 1)) < _NOTABLE_LOCK_STEP:
        return []
    return [
        f"keeping the ranks in step cost {lost:.0%}, which is in the other rows' idle time too. "
        "Judge them by % of ceiling, or use a longer step"
    ]


def _problems(candidate: Candidate, gpus: int) -> list[Problem]:
    checked = candidate.checked.problems if candidate.checked else []
    return checked or candidate.runs[gpus].problems


def _row(candidate: Candidate, gpus: int, batch_size: int, why_unrun: str) -> Row:
    runs, row = candidate.runs[gpus], Row(candidate.label, gpus, candidate.framework, "ok")
    row.batch_size, row.notes = batch_size, list(runs.notes)
    problems, failure = _problems(candidate, gpus), candidate.failure or runs.failure
    if problems:
        row.status, row.reasons = "different", [problem.text for problem in problems]
    elif failure:
        row.status, row.reasons = "failed", [failure]
    elif not runs.repeats:
        row.status, row.reasons = "skipped", [candidate.missing or why_unrun]
    if runs.repeats and not failure:
        _add_timings(row, runs.repeats)
        _add_gpus(row, runs)
    if candidate.losses:
        row.check_loss, row.reference_loss = (_finite(each[-1]) for each in candidate.losses)
    return row


def _add_timings(row: Row, repeats: list[Repeat]) -> None:
    _add_measurements(row, [repeat.measurement for repeat in repeats])
    if len(repeats) > 1:
        row.samples_per_s_stdev = statistics.stdev(each["samples_per_s"] for each in row.repeats)
    pooled = np.concatenate([repeat.step_ms for repeat in repeats])
    row.step_p50_ms, row.step_p99_ms = np.percentile(pooled, [50, 99]).tolist()
    row.idle_method = repeats[0].idle_method
    middle = sorted(repeats, key=lambda each: each.measurement.wall_s)[len(repeats) // 2]
    row.timeline = {"idle_method": middle.idle_method, **middle.course}
    row.startup_s = statistics.fmean(repeat.startup_s for repeat in repeats)
    row.peak_memory_bytes = max(repeat.memory_bytes for repeat in repeats)
    row.cache_bytes_by_epoch = repeats[0].cache_bytes_by_epoch
    if row.pipeline != SYNTHETIC:
        row.mixing = statistics.fmean(repeat.mixing for repeat in repeats)
    if handovers := [seconds for repeat in repeats for seconds in repeat.handover_s]:
        row.handover_ms = 1000 * statistics.fmean(handovers)


def _add_measurements(row: Row, measurements: list[Measurement]) -> None:
    row.repeats = [asdict(each) for each in measurements]
    for name in _AVERAGED:
        setattr(row, name, statistics.fmean(repeat[name] for repeat in row.repeats))


def _add_gpus(row: Row, runs: Runs) -> None:
    by_gpu = zip(*(repeat.gpu_samples for repeat in runs.repeats), strict=True)
    row.nvml = [gpu_watch.summary(samples) for samples in by_gpu]
    if windows := runs.profiled:
        idle = (kernels.idle_fraction(r.measurement, r.load, windows) for r in runs.repeats)
        row.kernels = kernels.described(windows) | {
            "idle_fraction": statistics.fmean(idle),
            "stamped_method": row.idle_method,
            "stamped_idle_fraction": row.idle_fraction,
        }


def _add_kernels(timed: Sequence[tuple[Row, Runs]]) -> list[str]:
    """Idle time is by kernels for every ranked row or for none, so that they are measured alike."""
    timed = [(row, runs) for row, runs in timed if row.status == "ok"]
    if problems := kernels.problems([row for row, _ in timed]):
        return problems
    for row, runs in timed:
        row.idle_method = kernels.METHOD
        by_kernels = (
            kernels.by_kernels(each.measurement, each.load, runs.profiled) for each in runs.repeats
        )
        _add_measurements(row, list(by_kernels))
    return []


def _describe_pipeline(
    row: Row, candidate: Candidate, request: Request, work: Workload | None
) -> None:
    spec, checked = candidate.spec, candidate.checked
    assert spec is not None
    resolved = spec.resolved_settings(request.work_on(row.gpus), row.gpus)
    settings = vars(resolved) if resolved else spec.settings
    row.settings = {
        k: v if isinstance(v, int | float | str | None) else str(v) for k, v in settings.items()
    }
    if checked:
        row.worst_sample_error = _finite(checked.worst_error)
        row.cached, row.prefetches = checked.has_cache, checked.prefetches
    if not row.repeats:
        return
    if work:
        data.add_reads(row, candidate.runs[row.gpus].repeats, work)
        if spec.stock and spec.stock.cache == "mapped":
            data.add_reach_of_fast_cache(row, work)
        if spec.stock and spec.stock.reader:
            data.add_work_in_python(row, spec.stock.reader, work)
    if spec.stock and spec.settings.get("address"):
        row.notes.append("its workers run elsewhere, on cores and memory that are not counted")
    if row.prefetches and row.settings.get("workers") == 0:
        row.notes.append("its rows are in memory, so the loop reads it ahead with no workers")
    has_operators = not isinstance(request.work.source, TextSource | OwnSource)
    if (
        spec.stock
        and spec.stock.has_gpu_operators
        and request.device.kind != "cuda"
        and has_operators
    ):
        row.notes.append("CPU operators; with a GPU, most of its work would run there")
    in_tensorflow_on_cuda = row.framework == "tensorflow" and request.device.kind == "cuda"
    if in_tensorflow_on_cuda and request.work.model.reads_sequences:
        row.notes.append(
            "its CTC loss runs on the CPU, which is idle time in the synthetic row too"
        )
    waits = candidate.runs[row.gpus].repeats[0].idle_method == "host" or (
        checked and checked.uses_session
    )
    if waits and request.device.in_flight > 1:
        row.notes.append("its loop cannot run ahead, so one step was in flight")
    if row.status == "ok" and row.mixing is not None and row.mixing < MIXING_FLOOR:
        row.notes.append(f"{CANNOT_WIN}its order mixes at {row.mixing:.2f}, under {MIXING_FLOOR}")
    if row.status == "ok" and not candidate.losses:
        row.notes.append("its loss was not checked, since the model's framework is not installed")


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
