"""Times any iterable of batches against one emulated GPU, in the caller's own process."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from feedbench.devices import loop
from feedbench.devices.ahead import is_read_ahead, placed_ahead
from feedbench.devices.batches import is_iterable, sample_count
from feedbench.devices.emulated import Emulated
from feedbench.errors import FeedbenchError, require_count, require_duration
from feedbench.pipelines import GraphInput
from feedbench.timing import metrics
from feedbench.units import plural


@dataclass(frozen=True)
class Measurement(metrics.Measurement):
    """A Measurement describes one run against an emulated GPU whose step takes `step_ms`.

    Fractions are of `wall_s`.
    """

    step_ms: float
    idle_method: str = "emulated"


def measure(batches: Iterable[Any], step_ms: float = 15, epochs: int = 1) -> Measurement:
    """Measures how long a GPU whose step takes `step_ms` would wait for these batches.

    `batches` is iterated `epochs` times. The first step is the warm-up; everything after it
    counts, the pauses between epochs included. `step_ms=0` measures the batches flat out.
    """
    require_duration("step_ms", step_ms, allow_zero=True)
    require_count("epochs", epochs)
    if not is_iterable(batches):
        raise FeedbenchError(f"measure takes an iterable of batches, not {batches!r}.")
    if epochs > 1 and isinstance(batches, Generator):
        raise _spent()
    with closing(_steps(batches, epochs, step_ms)) as steps:
        timeline = loop.record(steps, Emulated(step_ms), lambda each: sample_count(each[0]))
    if timeline.steps < 2:
        raise FeedbenchError(
            f"There {'was' if timeline.steps else 'were'} {plural(timeline.steps, 'step')} to "
            "measure, and the first is the warm-up. Give at least 2 batches."
        )
    return Measurement(**vars(metrics.measurement(timeline, warmup_steps=1)), step_ms=step_ms)


def _steps(batches: Iterable[Any], epochs: int, step_ms: float) -> Generator[loop.Step, None, None]:
    if isinstance(batches, GraphInput):
        from feedbench.devices import with_tensorflow

        with closing(with_tensorflow.new_session(batches.graph)) as opened:
            steps = with_tensorflow.SessionSteps(opened, [batches])
            for _ in range(epochs):
                yield from steps
        return
    is_ahead = is_read_ahead(batches, step_ms)
    for epoch in range(epochs):
        handed = placed_ahead(batches) if is_ahead else batches
        this_epoch: Iterator[loop.Step] = loop.eager_steps([handed])
        if (first := next(this_epoch, None)) is None:
            if epoch:
                raise _spent()
            return
        yield first
        yield from this_epoch


def _spent() -> FeedbenchError:
    return FeedbenchError(
        "These batches can be iterated only once. Use epochs=1, or pass an object that starts "
        "again each time it is iterated."
    )
