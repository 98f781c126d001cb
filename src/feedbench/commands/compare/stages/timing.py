"""Times the rows: trials of what each pipeline will cost, then the repeats and the side jobs."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from feedbench.commands.compare import plan
from feedbench.commands.compare.candidate import Candidate, Runs
from feedbench.commands.compare.dispatch import Dispatcher, failing
from feedbench.commands.compare.jobs.reading import MOST_IN_FLIGHT, ReadingJob, seconds_within
from feedbench.commands.compare.jobs.side import exchange_s
from feedbench.commands.compare.plan import EpochPlan
from feedbench.commands.compare.result import Row, Storage
from feedbench.commands.compare.rows import streams
from feedbench.devices.choice import DeviceSpec
from feedbench.jobs.runner import JobFailed
from feedbench.names import DEFAULT_REPEATS
from feedbench.timing.metrics import Measurement, measurement

_FLAT_OUT = DeviceSpec("emulated", step_ms=0)
_FIRST_BATCH_S = 0.15  # about what a framework takes to deliver anything at all
_JOB_S = 0.3  # to start and end a job's processes
_DEPTH_OF_UNKNOWN_PIPELINES = 4
_MARGIN_WHEN_COLD = 2  # a trial's few samples stay in the drive's own cache
_MARGIN = 1.25  # on a repeat's length, where it rests on a measured step
_QUIET_CEILING = 0.02
_MODEL_TRIAL_STEPS, _FILE_TRIAL_STEPS, _ARRAY_TRIAL_STEPS = 2, 3, 12


def planned_epochs(dispatcher: Dispatcher, *, is_race: bool) -> list[EpochPlan]:
    """Tries each pipeline, and returns epochs that fit the budget."""
    request, work = dispatcher.request, dispatcher.request.work
    _add_costs(dispatcher, settles=is_race)
    planner = plan.Planner(
        len(work),
        work.batch_size,
        request.gpus,
        request.tile,
        request.epochs,
        request.is_strong,
        is_strict=request.budget_s is not None,
    )
    # The side jobs take about as long as this many repeats of every row.
    side_rounds = 0.4 * (request.gpus[-1] > 1) + 0.7 * (request.device.kind == "cuda")
    rounds = (request.repeats or DEFAULT_REPEATS) + (side_rounds if is_race else 0)
    is_cold = request.cold and not work.source.is_remote
    seconds = dispatcher.seconds_left / (_MARGIN_WHEN_COLD if is_cold else 1)
    seconds -= _storage_s(dispatcher) if is_race and work.source.is_remote else 0
    return planner.fit([each.cost for each in dispatcher.running if each.cost], rounds, seconds)


def rows_due(
    dispatcher: Dispatcher, epochs: Sequence[EpochPlan]
) -> list[tuple[Candidate, EpochPlan, Runs]]:
    """Returns the rows that another repeat can say something about."""
    return [
        (candidate, epoch, runs)
        for epoch in epochs
        for candidate in dispatcher.running
        if not (runs := candidate.runs[epoch.gpus]).failure and not runs.untimable
        if dispatcher.request.repeats or candidate.spec or not _is_settled(runs)
    ]


def _is_settled(synthetic: Runs) -> bool:
    # An emulated ceiling cannot idle less than nothing, so one quiet repeat has found it.
    if not synthetic.repeats or (first := synthetic.repeats[0]).idle_method != "emulated":
        return False
    return first.measurement.idle_fraction <= _QUIET_CEILING


def run_repeat(dispatcher: Dispatcher, title: str, candidate: Candidate, epoch: EpochPlan) -> None:
    """Runs one repeat. If it ends too soon a longer one replaces it, and sets the row's length."""
    assert candidate.cost is not None
    runs, least_s = candidate.runs[epoch.gpus], candidate.cost.least_s
    settling, earlier = candidate.cost.settling_epochs, len(runs.repeats)
    while True:
        own = runs.epoch = runs.epoch or candidate.cost.own(epoch)
        whole = replace(own, timed_epochs=settling + own.timed_epochs)
        finished = dispatcher.run_row(title, "timed", candidate, whole, watch=runs.watch)
        work, warm_up = dispatcher.sized(own)[0], own.steps * (1 + settling)
        runs.add(finished, whole, work, warm_up, check=candidate.spec is not None)
        del runs.repeats[earlier:-1]
        if runs.untimable or (wall_s := runs.repeats[-1].measurement.wall_s) >= least_s:
            return
        if dispatcher.request.budget_s and dispatcher.seconds_left < runs.last_s + least_s:
            return
        longer = math.ceil(own.timed_epochs * _MARGIN * least_s / wall_s)
        runs.epoch = replace(own, timed_epochs=longer)


def _add_costs(dispatcher: Dispatcher, *, settles: bool) -> None:
    request, device = dispatcher.request, dispatcher.request.device
    models = dict.fromkeys(("tensorflow", "torch", None), (0.0, (device.step_ms or 0) / 1000))
    # Synthetic rows first: on a real device they show what the model itself costs.
    for candidate in sorted(dispatcher.running, key=lambda each: each.spec is not None):
        fixed_s, filling_s, batch_s, depth = _JOB_S, 0.0, 0.0, 0
        stock = candidate.spec.stock if candidate.spec else None
        has_cache = candidate.checked and candidate.checked.has_cache
        with failing(candidate):
            if candidate.spec:
                settings = candidate.spec.resolved_settings(request.work, request.gpus[0])
                depth = settings.depth if settings else _DEPTH_OF_UNKNOWN_PIPELINES
                fixed_s, filling_s, batch_s = _seconds_of_input(dispatcher, candidate, depth)
            elif device.kind != "emulated":
                trial, start_s = _trial(dispatcher, candidate, device, _MODEL_TRIAL_STEPS)
                assert trial is not None
                step_s = trial.wall_s / trial.steps
                models[candidate.framework] = (start_s + trial.first_step_s - step_s, step_s)
            model_start_s, step_s = models[candidate.framework]
            candidate.cost = plan.RepeatCost(
                fixed_s + model_start_s,
                filling_s,
                batch_s,
                step_s,
                depth,
                shares_cores=device.kind == "cpu",
                shares_batch=request.is_strong,
                cores=request.machine["usable_cores"],
                least_s=0 if request.epochs else plan.SHORTEST_REPEAT_S,
                margin=1 if device.kind == "emulated" else _MARGIN,
                warms_up=bool(candidate.spec) or device.kind != "emulated",
                settling_epochs=stock.settling_epochs if settles and stock and has_cache else 0,
            )


def _seconds_of_input(
    dispatcher: Dispatcher, candidate: Candidate, depth: int
) -> tuple[float, float, float]:
    """Returns the seconds to start and end a repeat, for an early batch, and for a later one."""
    work, checked = dispatcher.request.work, candidate.checked
    # Decoding costs the same in the check's small batches. Gathering rows or slow reads do not.
    decodes = not work.source.is_gathered
    is_read_alike = not (dispatcher.request.cold or work.source.is_slow_at_random)
    if checked and checked.sample_s_by_epoch and decodes and is_read_alike:
        filling_s, batch_s = (work.batch_size * each for each in checked.sample_s_by_epoch)
        # The batches that are being made when a repeat ends are finished first.
        fixed_s = _JOB_S + checked.build_s + _FIRST_BATCH_S + batch_s * min(depth, 2)
        return fixed_s, max(filling_s, batch_s), batch_s
    steps = max(_FILE_TRIAL_STEPS if decodes else _ARRAY_TRIAL_STEPS, depth)
    settings = candidate.spec and candidate.spec.resolved_settings(work, 1)
    if getattr(settings, "shuffle_buffer", None):  # a part of a block costs about as much as all
        in_a_block = math.ceil(streams.block_samples(work.source) / work.batch_size)
        steps = max(steps, min(in_a_block, plan.FEWEST_STEPS))
    trial, fixed_s = _trial(dispatcher, candidate, _FLAT_OUT, steps)
    if not trial:
        return fixed_s, 0, 0
    batch_s = trial.wall_s / steps
    filling_s = max(batch_s, (trial.warmup_s - _FIRST_BATCH_S) / steps)
    return fixed_s + _FIRST_BATCH_S, filling_s, batch_s


def _trial(
    dispatcher: Dispatcher, candidate: Candidate, device: DeviceSpec, steps: int
) -> tuple[Measurement | None, float]:
    """Returns a short run's figures, or None if its data ran out, and the time outside steps."""
    work = dispatcher.request.work
    epoch = EpochPlan(1, steps, steps * work.batch_size, timed_epochs=1, extent="subset")
    finished = dispatcher.run_row(f"Trying {candidate.label}", "timed", candidate, epoch, device)
    timeline = finished.outcomes[0].timeline
    if timeline.steps < 2 * steps:
        return None, finished.seconds
    trial = measurement(timeline, warmup_steps=steps)
    return trial, finished.seconds - trial.warmup_s - trial.wall_s


def run_side_jobs(dispatcher: Dispatcher, epochs: Sequence[EpochPlan]) -> None:
    """Runs each side job once for each row that it can say something about."""
    device = dispatcher.request.device
    for candidate in dispatcher.running:
        timed = [each for each in epochs if candidate.runs[each.gpus].is_timed]
        for epoch in timed:
            runs, run = candidate.runs[epoch.gpus], partial(_side_job, dispatcher, candidate, epoch)
            if device.kind == "cuda":
                runs.profiled = run("profiled", "Profiling")
            if epoch.gpus > 1 and candidate.spec and epoch is timed[-1]:
                processes = run("flat out", "Running the loaders alone")
                candidate.flat_out_s = [loader for each in processes for loader in each]
            if epoch.gpus > 1 and not candidate.spec and device.kind != "emulated":
                processes = run("exchange", "Timing the gradient exchange")
                runs.exchange_s = exchange_s(processes) if processes else None


def of_storage(dispatcher: Dispatcher, rows: Sequence[Row], epoch: EpochPlan) -> Storage:
    """Times reading alone, as these rows read, with their numbers of requests and with others."""
    work, stored = dispatcher.sized(epoch)
    counts: dict[bool, set[int]] = {}
    for row in rows:
        own = counts.setdefault(bool(row.settings.get("shuffle_buffer")), set())
        own.add(streams.in_flight(row, work if row.gpus == epoch.gpus else None))
    ladders = {way: _ladder(own) for way, own in counts.items()}
    most = max(map(max, counts.values()))
    reading = ReadingJob(stored, ladders, _storage_s(dispatcher) / len(ladders), 4 * most)
    host = next(each for each in dispatcher.running if each.label == rows[0].pipeline)
    return dispatcher.run("Timing the storage alone", reading, host).outcomes[0]


def _ladder(counts: set[int]) -> list[int]:
    """Returns these numbers of requests and 1, with others so that no step is over fourfold."""
    ladder = [1]
    while ladder[-1] < MOST_IN_FLIGHT:
        ladder.append(min(4 * ladder[-1], MOST_IN_FLIGHT, *(n for n in counts if n > ladder[-1])))
    return ladder


def _storage_s(dispatcher: Dispatcher) -> float:
    if (budget_s := dispatcher.request.budget_s) is None:  # the default only guides the plan
        return seconds_within(math.inf)
    return min(seconds_within(budget_s), dispatcher.seconds_left / 2)


def _side_job(
    dispatcher: Dispatcher, candidate: Candidate, epoch: EpochPlan, job: str, doing: str
) -> list[Any]:
    """Returns a side job's outcomes, or none if it fails, which costs the row nothing else."""
    title = f"{doing}: {candidate.label} on {epoch.gpus}"
    try:
        return dispatcher.run_row(title, job, candidate, epoch).outcomes
    except JobFailed as failure:
        candidate.runs[epoch.gpus].notes.append(f"{doing.lower()} failed: {failure}")
        return []
