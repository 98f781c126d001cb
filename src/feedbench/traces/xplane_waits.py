"""Finds which of TensorFlow's waits for input held up the training loop.

In a graph, the wait runs on one of the runtime's threads, as do those of background prefetching.
What tells them apart is the thread that began the run, whose id each wait carries.
"""

import re
from collections.abc import Hashable, Iterator, Set
from typing import Any, NamedTuple

_WAIT = re.compile(
    r"(.*[: ])?(IteratorGetNext|MultiDeviceIteratorGetNextFromShard|QueueDequeue)\w*(::DoCompute)?$"
)
_RUNS = ("FunctionRun", "SessionRun", "InstantiatedCapturedFunction::Run")
# An asynchronous operation, such as a dequeue, leaves only a mark at each end of its wait.
_BEGUN, _DONE = "ExecutorState::ProcessAsync::Start", "ExecutorState::ProcessAsync::Done"


class _Seen(NamedTuple):
    start: int
    end: int
    run: int | None
    thread: int
    thread_name: bytes


class Waits:
    def __init__(self) -> None:
        self._waits: list[_Seen] = []
        self._runs: dict[int | None, _Seen] = {}
        self._begun: dict[Hashable, _Seen] = {}
        self._done: dict[Hashable, int] = {}

    def see(self, line: Any, name: str, stats: dict[str, Any], span: tuple[int, int]) -> None:
        def seen(run: str) -> _Seen:
            return _Seen(*span, stats.get(run), line.id, line.name)

        if name.startswith(_RUNS) and "id" in stats:
            run = seen("id")
            self._runs[run.run] = min(run, self._runs.get(run.run, run))
        elif name in (_BEGUN, _DONE) and _WAIT.match(str(stats.get("kernel_type"))):
            if name == _BEGUN:
                self._begun[stats.get("step_id"), stats.get("_p")] = seen("step_id")
            else:
                self._done[stats.get("step_id"), stats.get("_c")] = span[0]
        elif _WAIT.match(name):
            self._waits.append(seen("id"))

    def of_training(self, stepping: Set[Hashable]) -> Iterator[tuple[int, int]]:
        """`stepping` holds the threads that mark steps."""
        paired = [
            begun._replace(end=self._done[key])
            for key, begun in self._begun.items()
            if key in self._done
        ]
        for wait in (*self._waits, *paired):
            owner = self._runs.get(wait.run, wait)
            if owner.thread_name.startswith(b"tf_data_"):
                trains = owner.thread_name.startswith(b"tf_data_iterator_get_next")
            else:
                is_the_runtimes = owner.thread_name.startswith(b"tf_")
                trains = is_the_runtimes or owner.thread in stepping or not stepping
            if trains:
                yield wait.start, wait.end
