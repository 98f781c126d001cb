"""Makes the Result's rows and findings from what is known of each candidate."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from feedbench.commands.compare import rules, standing
from feedbench.commands.compare.candidate import Candidate, Repeat, Runs
from feedbench.commands.compare.checks import Problem
from feedbench.commands.compare.jobs.side import Profiled
from feedbench.commands.compare.labels import label_with_count
from feedbench.commands.compare.request import Request
from feedbench.commands.compare.result import SYNTHETIC, Row, Storage
from feedbench.commands.compare.rows import data, streams
from feedbench.commands.compare.rows.scaling import add_gpus_fed, add_scaling
from feedbench.machine import gpu_watch
from feedbench.report.finding import Finding
from feedbench.timing.metrics import Measurement
from feedbench.traces import kernels
from feedbench.workloads.workload import Workload

_BY_KERNELS = "kernels"
_KERNEL_TOLERANCE = 0.05  # of wall time
_PARTS = ("span", "compute", "copy", "decoding", "communication", "idle")
_HOST_STATES = ("loader", "launch", "sync", "other")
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


def tabulate(
    request: Request,
    candidates: Sequence[Candidate],
    sized: Mapping[int, Workload],
    hosts: Sequence[str],
    why_unrun: str,
    storage: Storage | None,
    *,
    is_race: bool,
) -> tuple[list[Row], list[Finding], list[str] | None]:
    """Returns the rows, their findings, and any problems with the kernels' times if those ran."""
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
            data.describe_pipeline(row, candidate, request, sized.get(gpus))
        row.cache_fits_whole_source = candidate.cache_fits
        row.notes += [candidate.cache_note] if candidate.cache_note else []
    every_row, kernel_problems = list(rows.values()), None
    if is_race and request.device.kind == "cuda":
        timed = [(row, each.runs[gpus]) for (each, gpus), row in rows.items() if row.repeats]
        kernel_problems = _add_kernels(timed)
    if request.device.step_ms != 0:  # flat out, there is nothing but input to wait for
        standing.add_verdicts(every_row)
    if request.device.kind != "cpu":  # where the loaders, flat out, had the model's cores too
        for candidate in candidates:
            add_gpus_fed([rows[candidate, gpus] for gpus in request.gpus], hosts)
    found, source, work = [], request.work.source, data.kind_of_work(request.work)
    if storage:
        reading, cores = streams.to_explain(every_row, source), request.machine["usable_cores"]
        streams.add_limits(reading, storage, sized, hosts, cores)
    for (candidate, gpus), row in rows.items():
        if candidate.spec and row.status != "skipped":
            facts = _problems(candidate, gpus), source.found.details
            unused = streams.unused_reading(row, source)
            found += rules.findings(rules.RowContext(row, every_row, work, *facts, unused))
    return every_row, found, kernel_problems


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
        row.check_loss, row.reference_loss = (data.finite(each[-1]) for each in candidate.losses)
    return row


def _add_timings(row: Row, repeats: list[Repeat]) -> None:
    _add_measurements(row, [repeat.measurement for repeat in repeats])
    if len(repeats) > 1:
        row.samples_per_s_stdev = statistics.stdev(each["samples_per_s"] for each in row.repeats)
    pooled = np.concatenate([repeat.step_ms for repeat in repeats])
    row.step_p50_ms, row.step_p99_ms = np.percentile(pooled, [50, 99]).tolist()
    row.idle_method = repeats[0].idle_method
    middle = sorted(repeats, key=lambda each: each.measurement.wall_s)[len(repeats) // 2]
    row.timeline = {"idle_method": middle.idle_method, **middle.stretches}
    row.startup_s = statistics.fmean(repeat.startup_s for repeat in repeats)
    row.peak_memory_bytes = max(repeat.memory_bytes for repeat in repeats)
    row.cores_busy = statistics.fmean(repeat.cores_busy for repeat in repeats)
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
        idle = (_idle_by_kernels(r.measurement, r.load, windows) for r in runs.repeats)
        row.kernels = _kernel_times(windows) | {
            "idle_fraction": statistics.fmean(idle),
            "stamped_method": row.idle_method,
            "stamped_idle_fraction": row.idle_fraction,
        }


def _add_kernels(timed: Sequence[tuple[Row, Runs]]) -> list[str]:
    """Gives every ranked row its idle time by kernels, or returns why it gives none that.

    All are then measured alike.
    """
    timed = [(row, runs) for row, runs in timed if row.status == "ok"]
    rows = [row for row, _ in timed]
    ceilings = {(row.framework, row.gpus): row for row in rows if row.pipeline == SYNTHETIC}
    faults = [(row, _kernel_fault(row, ceilings.get((row.framework, row.gpus)))) for row in rows]
    if problems := [f"{label_with_count(row, rows)} {fault}" for row, fault in faults if fault]:
        return problems
    for row, runs in timed:
        row.idle_method = _BY_KERNELS
        measured = (by_kernels(each.measurement, each.load, runs.profiled) for each in runs.repeats)
        _add_measurements(row, list(measured))
    return []


def _idle_by_kernels(timed: Measurement, load: float, windows: Sequence[Profiled]) -> float:
    """Returns a cuda row's share of idle time. `load` is that of one replica's timed batches.

    The windows give the time in compute kernels for a unit of load. The wall time is the timed
    run's, which has the epoch boundaries in it, and neither the profiler's overhead nor queues that
    filled while the profiler started.
    """
    compute_s = sum(gpu.compute_us for window in windows for gpu in window.gpus) / 1e6
    return 1 - load * compute_s / sum(window.load for window in windows) / timed.wall_s


def by_kernels(timed: Measurement, load: float, windows: Sequence[Profiled]) -> Measurement:
    # Kernels run only within the steps, so more than their time could only be the window's noise.
    idle = max(timed.idle_fraction, _idle_by_kernels(timed, load, windows))
    waits = timed.input_wait_fraction + timed.replica_wait_fraction
    return replace(timed, idle_fraction=idle, other_idle_fraction=max(0.0, idle - waits))


def _kernel_fault(row: Row, ceiling: Row | None) -> str | None:
    """Returns why a timed row's kernel times cannot be trusted, if they cannot."""
    if not row.kernels:
        return "has no whole profile"
    idle, stamped = row.kernels["idle_fraction"], row.kernels["stamped_idle_fraction"]
    if idle < stamped - _KERNEL_TOLERANCE:
        return f"has kernels for {1 - idle:.0%} of the time, in steps that fill {1 - stamped:.0%}"
    if not ceiling:
        return "has no synthetic row to be checked against"
    if ceiling.kernels and row.ceiling_share:
        # The same model runs the same kernels for a sample, so a slower row idles for the rest.
        implied = 1 - row.ceiling_share * (1 - ceiling.kernels["idle_fraction"])
        if abs(idle - implied) > _KERNEL_TOLERANCE:
            return f"idles {idle:.0%} by its kernels, and {implied:.0%} by its wall time"
    return None


def _kernel_times(windows: Sequence[Profiled]) -> dict[str, Any]:
    gpus, steps = [gpu for window in windows for gpu in window.gpus], windows[0].steps
    whole = vars(kernels.total(gpus))
    return {
        "steps": steps,
        **{f"{n}_ms": whole[f"{n}_us"] / 1000 / steps / len(gpus) for n in _PARTS + _HOST_STATES},
        "compute_ms_by_gpu": [gpu.compute_us / 1000 / steps for gpu in gpus],
    }
