"""Each framework's profiler, with the marks by which a trace is split into steps."""

from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, Protocol

from feedbench.devices.loop import Step
from feedbench.traces.recording import LOADER_MARK


class Profiler(Protocol):
    def recording(self, folder: Path) -> AbstractContextManager[None]:
        """Leaves a trace in `folder`."""

    def step(self, number: int) -> Any: ...

    def loader(self) -> Any: ...


def marked(steps: Iterator[Step], count: int, profiler: Profiler) -> Generator[Step, None, None]:
    """A step's mark stays open until the loop comes back for the next batch."""
    for number in range(count):
        with profiler.step(number):
            with profiler.loader():
                step = next(steps, None)
            if step is None:
                return
            yield step


class OfTorch:
    def __init__(self) -> None:
        import torch

        self._profiler = torch.profiler

    @contextmanager
    def recording(self, folder: Path) -> Iterator[None]:
        with self._profiler.profile(activities=self._profiler.supported_activities()) as profile:
            yield
        profile.export_chrome_trace(str(folder / "trace.json"))

    def step(self, number: int) -> Any:
        return self._profiler.record_function(f"ProfilerStep#{number}")

    def loader(self) -> Any:
        return self._profiler.record_function(LOADER_MARK)


class OfTensorFlow:
    def __init__(self, *, uses_session: bool) -> None:
        import tensorflow as tf

        self._profiler, self._uses_session = tf.profiler.experimental, uses_session

    def recording(self, folder: Path) -> Any:
        return self._profiler.Profile(str(folder))

    def step(self, number: int) -> Any:
        return self._profiler.Trace("train", step_num=number, _r=1)

    def loader(self) -> Any:
        # `Session.run` takes the batch and trains in one call.
        return nullcontext() if self._uses_session else self._profiler.Trace(LOADER_MARK)
