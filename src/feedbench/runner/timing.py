"""The timed stages: a short trial of each pipeline to plan by, then the repeats, in turns."""

from collections.abc import Callable, Iterator, Sequence

from feedbench.analysis.metrics import Measurement, measurement
from feedbench.data.source import SampleSource
from feedbench.devices.choice import DeviceSpec
from feedbench.errors import plural
from feedbench.names import DEFAULT_REPEATS
from feedbench.runner import plan
from feedbench.runner.bench import Bench, failing
from feedbench.runner.candidate import Candidate
from feedbench.runner.children import JobFailed
from feedbench.runner.rigs.base import Watch

_FLAT_OUT = DeviceSpec("emulated", step_ms=0)
_FIRST_BATCH_S = 0.15  # about what a framework takes to deliver anything at all
_DEPTH_OF_UNKNOWN_PIPELINES = 4
_MARGIN_WHEN_COLD = 2  # a trial's few samples stay in the drive's own cache
_TRIAL_STEPS = {"model": 2, "files": 3, "array": 12}


def planned_epochs(
    bench: Bench, other_rounds: float, warn: Callable[[str], None]
) -> list[plan.EpochPlan]:
    """`other_rounds` is the time to leave for other work, in repeats of every row."""
    request, work = bench.request, bench.request.work
    costs = list(_costs(bench))
    planner = plan.Planner(
        len(work), work.batch_size, request.gpus, request.tile, request.epochs, request.is_strong
    )
    rounds = (request.repeats or DEFAULT_REPEATS) + other_rounds
    if request.cold:
        rounds *= _MARGIN_WHEN_COLD
    epochs = planner.fit(costs, rounds, bench.seconds_left)
    window = min(epoch.steps * epoch.timed_epochs for epoch in epochs)
    if costs and window < (wanted := plan.wanted_window(costs)):
        warn(
            f"Only {plural(window, 'step')} are timed where {wanted} would be better, so "
            f"prefetching may sway the figures. Raise --{'epochs' if request.epochs else 'budget'}."
        )
    return epochs


def time_in_turns(
    bench: Bench,
    epochs: Sequence[plan.EpochPlan],
    watch_of: Callable[[Bench, Candidate, plan.EpochPlan], Watch | None],
    warn: Callable[[str], None],
    after_each: Callable[[], None],
) -> Iterator[int]:
    """Gives the number of each round that it has finished."""
    request = bench.request
    repeats = request.repeats or DEFAULT_REPEATS
    may_cut = request.repeats is None or request.budget_s is not None
    for repeat in range(repeats):
        due = [
            (candidate, epoch, runs)
            for epoch in epochs
            for candidate in bench.running
            if not (runs := candidate.runs[epoch.gpus]).failure and not runs.untimable
        ]
        if repeat and may_cut and sum(runs.last_s for *_, runs in due) > bench.seconds_left:
            warn(f"The time budget allowed {repeat} of {repeats} repeats. Raise --budget for more.")
            return
        for number, (candidate, epoch, runs) in enumerate(due, start=1):
            watch = watch_of(bench, candidate, epoch)
            runs.as_found = bool(watch and watch.as_found)
            title = (
                f"Repeat {repeat + 1} of {repeats}, row {number} of {len(due)}: "
                f"{candidate.label} on {epoch.gpus}"
            )
            try:
                finished = bench.run_row(title, "timed", candidate, epoch, watch=watch)
                runs.add(finished, epoch, bench.sized(epoch)[0], check=candidate.spec is not None)
            except JobFailed as failure:
                runs.failure = str(failure)
            after_each()
        yield repeat


def _costs(bench: Bench) -> Iterator[plan.Cost]:
    request, device = bench.request, bench.request.device
    models = dict.fromkeys(("tensorflow", "torch", None), (0.0, (device.step_ms or 0) / 1000))
    # Synthetic rows first: on a real device they show what the model itself costs.
    for candidate in sorted(bench.running, key=lambda each: each.spec is not None):
        fixed_s, filling_s, batch_s, depth = _FIRST_BATCH_S, 0.0, 0.0, 0
        with failing(candidate):
            if candidate.spec:
                settings = candidate.spec.resolved_settings(request.work, request.gpus[0])
                depth = settings.depth if settings else _DEPTH_OF_UNKNOWN_PIPELINES
                kind = "files" if isinstance(request.work.source, SampleSource) else "array"
                steps = max(_TRIAL_STEPS[kind], depth)
                trial, fixed_s = _trial(bench, candidate, _FLAT_OUT, steps)
                if trial:
                    batch_s = trial.wall_s / steps
                    filling_s = max(batch_s, (trial.warmup_s - _FIRST_BATCH_S) / steps)
                    fixed_s += _FIRST_BATCH_S
            elif device.kind != "emulated":
                trial, start_s = _trial(bench, candidate, device, _TRIAL_STEPS["model"])
                assert trial is not None
                step_s = trial.wall_s / trial.steps
                models[candidate.framework] = (start_s + trial.first_step_s - step_s, step_s)
            model_start_s, step_s = models[candidate.framework]
            yield plan.Cost(
                fixed_s + model_start_s,
                filling_s,
                batch_s,
                step_s,
                depth,
                shares_cores=device.kind == "cpu",
                shares_batch=request.is_strong,
            )


def _trial(
    bench: Bench, candidate: Candidate, device: DeviceSpec, steps: int
) -> tuple[Measurement | None, float]:
    """None if the data ran out early. Also gives the seconds spent outside the steps."""
    work = bench.request.work
    epoch = plan.EpochPlan(1, steps, steps * work.batch_size, timed_epochs=1, extent="subset")
    finished = bench.run_row(f"Trying {candidate.label}", "timed", candidate, epoch, device)
    timeline = finished.outcomes[0].timeline
    if timeline.steps < 2 * steps:
        return None, finished.seconds
    trial = measurement(timeline, warmup_steps=steps)
    return trial, finished.seconds - trial.warmup_s - trial.wall_s
