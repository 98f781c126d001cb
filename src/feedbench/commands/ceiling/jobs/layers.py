"""Times each layer of a row's model alone, and finds out how a GPU runs its convolutions."""

from collections.abc import Callable, Hashable, Sequence
from pathlib import Path

from feedbench.commands.ceiling.jobs.model_step import CudaStep, LayerCall
from feedbench.commands.ceiling.jobs.timer import StepTimer
from feedbench.commands.ceiling.rows import Convolution, LayerTime
from feedbench.jobs.job import Unsupported
from feedbench.traces import convolutions, load

_SPAN_S, _SHORT_S = 0.01, 0.03
_COMPILED_FROM = 2  # times a later run


def timed(timer: StepTimer, calls: Sequence[LayerCall]) -> list[LayerTime]:
    """Returns the time of each layer's forward and backward pass, the slowest first."""
    known, times = dict[Hashable, float](), dict[str, LayerTime]()
    for call in calls:
        if call.key not in known:
            timer.require_time()
            known[call.key] = _least_s(timer, call.prepared(True))
        entry = times.setdefault(call.title, LayerTime(call.title, 0, 0.0))
        entry.count += 1
        entry.ms += 1000 * known[call.key]
    return sorted(times.values(), key=lambda each: -each.ms)


def _least_s(timer: StepTimer, call: Callable[[], object]) -> float:
    """Returns a call's shortest time. With so few runs, one disturbance would decide a mean."""
    first_s, second_s = timer.repeated(call, 2, 0)
    timer.allow_for_compiling(first_s, second_s)
    if first_s > _COMPILED_FROM * second_s:  # so it was no run to go by
        first_s = timer.seconds(call)
    least_s = min(first_s, second_s)
    return min(least_s, *timer.repeated(call, 3, _SPAN_S)) if least_s < _SHORT_S else least_s


def convolutions_among(
    step: CudaStep, calls: Sequence[LayerCall], folder: Path
) -> dict[str, Convolution]:
    """Returns how each convolution runs, by its title.

    It comes last in a job, since a profiler can slow all that follows it.
    """
    chosen = {call.title: call for call in calls if call.is_convolution}
    if not chosen:
        return {}
    # Each runs forward alone and then both ways, as two steps of one recording.
    passes = [call.prepared(backward) for call in chosen.values() for backward in (False, True)]
    scratch = [_scratch_bytes(step, run) for run in passes]
    folder.mkdir()
    with step.profiler.recording(folder):
        for number, run in enumerate(passes):
            with step.profiler.step(number):
                run()
    try:
        ran = convolutions.kernels_by_step(load.load(folder).gpus[0])
    except load.NoGpuEvents:
        raise Unsupported("the profiler saw no kernels. It needs NVIDIA's CUPTI") from None
    return {
        title: Convolution(
            **vars(convolutions.passes(ran[2 * place], ran[2 * place + 1])),
            extra_memory_bytes=max(scratch[2 * place : 2 * place + 2]),
        )
        for place, title in enumerate(chosen)
    }


def _scratch_bytes(step: CudaStep, run: Callable[[], object]) -> int:
    """Returns the memory that a pass needs for a while, beyond its inputs and its results."""
    run()  # tracing and autotuning have a peak of their own
    step.gpu_bytes()
    results = run()
    held, most = step.gpu_bytes()
    del results
    return most - held
