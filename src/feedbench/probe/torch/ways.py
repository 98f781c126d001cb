"""Looks inside `feedbench.DataLoader`, whose *ways* fetch and collate a batch in one call.

PyTorch's fetcher then sees no samples, and the stack has the loader's frames among the script's.
"""

from __future__ import annotations

import functools
import re
import sys
import threading
from types import CodeType
from typing import Any

from .. import names, places
from ..facts.costs import COLLATE, COLLECTING, DECODE, DECODERS_READ
from ..facts.ways import ON_ITS_THREADS, WAYS, WaysFacts
from ..loader import Loader
from ..recorder import Recorder
from ..stages import StageTally

_PACKAGE = "feedbench.loader"
_OF_THREADS = ("threading", "concurrent.", "queue")
_THREADS_TRIED = 8
# The first that matches "module.function" names the work that the loader does by itself.
_STAGES = {
    DECODE: re.compile(r".*\.(jpeg\.|decoded|_by_pillow)"),
    DECODERS_READ: re.compile(r".*\.(encoded_in|jpeg_at)"),
    "resize": re.compile(r".*\.(picture|resampling)\."),
    "convert to tensor": re.compile(r".*\.compose\.write"),
    COLLATE: re.compile(r".*\.(rows|handover)\."),
    "gather": re.compile(r".*\.gather\."),
    "cache": re.compile(r".*\.cache"),
}


def is_ours(source: Any) -> bool:
    return any(str(kind.__module__).startswith(_PACKAGE) for kind in type(source).__mro__)


def is_a_trial(source: Any) -> bool:
    """Tells whether `explain` made this loader, to look at a few samples."""
    stack = places.stack_of(sys._getframe()) if is_ours(source) else []
    return any(each[0].co_name == "explain" and _is_our_frame(each) for each in stack)


class Ways:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._hook = recorder, recorder.hook("torch.ways")
        self._generation, self._is_installed = -1, False
        self._looking = threading.local()

    def opening(self, loader: Loader, source: Any) -> None:
        if is_ours(source):
            self._hook.call(self._note, loader, source)

    def _note(self, loader: Loader, source: Any) -> None:
        if self._generation != self._recorder.generation:
            self._generation = self._recorder.generation
            self._plans: dict[int, Any] = {}
            self._recorder.add_section(WAYS, lambda: self._hook.call(self._record) or [])
        self._plans[loader.number] = source._plan

    def _record(self) -> list[WaysFacts]:
        return [
            {
                "loader": number,
                "used": [way for way, each in plan.verdicts.copy().items() if each.is_used],
                "cache": plan.cache,
            }
            for number, plan in self._plans.copy().items()
        ]

    def show_samples(self, fetcher: Any, check: Any) -> None:
        """Shows the samples of this thread's next fetch to a FetchCheck, if a way fetches them."""
        is_stood_in = is_ours(fetcher.dataset)
        self._looking.at = (fetcher, check) if is_stood_in else None
        if is_stood_in and not self._is_installed:
            self._is_installed = True
            self._hook.call(self._install)

    def stop_showing(self) -> None:
        self._looking.at = None

    def _install(self) -> None:
        def looking(*_: Any, **__: Any) -> Any:
            return vars(self._looking).pop("at", None)  # so that only the outermost call counts

        def fetched(state: Any, samples: Any, error: BaseException | None) -> None:
            if not error:
                state[1].see(samples)

        def gathered(state: Any, batch: Any, _: Any) -> None:
            if batch is not None:  # and so indexing the dataset has no side effects
                state[1].see(None, state[0].feedbench_dataset)
            else:
                self._looking.at = state

        fetcher, images, cache = (
            sys.modules[f"{_PACKAGE}.{name}"] for name in ("fetcher", "images.way", "cache.samples")
        )
        self._hook.observe(fetcher.Fetcher, "_samples", looking, fetched)
        self._hook.observe(images.Batch, "finished", looking, fetched)
        self._hook.observe(cache.KeptSamples, "samples", looking, fetched)
        self._hook.observe(fetcher.Gather, "batch", looking, gathered)


class WaysTally(StageTally):
    """Sees a stack as the stock loader's would be, and names the stages that the ways add."""

    _own_stage: str | None = None
    _is_on_threads, _turn = False, 0

    def see(self, stack: places.Stack, seconds: float) -> None:
        self._is_on_threads = _waits_for_its_threads(stack)
        if self._is_on_threads:
            joined = self._of_a_busy_thread() + stack
            stack = [each for each in joined if not each[2].startswith(_OF_THREADS)]
        self._own_stage = _own_stage(stack)
        super().see(_as_stock(stack), seconds)

    def add(self, place: places.Place, seconds: float) -> None:
        super().add((*place[:4], ON_ITS_THREADS) if self._is_on_threads else place, seconds)

    def _add_stage(self, stage: str, seconds: float) -> None:
        super()._add_stage(stage if stage == COLLECTING else self._own_stage or stage, seconds)

    def _of_a_busy_thread(self) -> places.Stack:
        threads = [x.ident for x in threading.enumerate() if x.name.startswith("feedbench-")]
        for _ in threads[:_THREADS_TRIED]:
            self._turn += 1
            stack = places.stack_in(threads[self._turn % len(threads)] or 0)
            if any(map(_is_our_frame, stack)) and not _waits_for_its_threads(stack):
                return stack
        return []


def _is_our_frame(frame: tuple[CodeType, int, str, int]) -> bool:
    return frame[2].startswith("feedbench.") and not frame[0].co_filename.startswith(places.PROBE)


def _waits_for_its_threads(stack: places.Stack) -> bool:
    caller = next((each for each in stack if not each[2].startswith(_OF_THREADS)), None)
    if caller is None or not _is_our_frame(caller):
        return False
    return caller is not stack[0] or names.called_at(caller[0], caller[3]) == "get"  # of a queue


def _own_stage(stack: places.Stack) -> str | None:
    for frame in stack:
        code, _, module, _ = frame
        if _is_our_frame(frame):
            name = f"{module}.{code.co_name}"
            return next((stage for stage, each in _STAGES.items() if each.match(name)), None)
        if places.is_users(code.co_filename) or module.startswith("torchvision."):
            break
    return None


def _as_stock(stack: places.Stack) -> places.Stack:
    ours = [each for each in stack if _is_our_frame(each)]
    if not ours:
        return stack
    collates = any(names.called_at(code, at).endswith("collate_fn") for code, _, _, at in ours)
    return [
        (code, line, module, _collating_in(code) if collates and code.co_name == "fetch" else at)
        for code, line, module, at in stack
        if (code, line, module, at) not in ours
    ]


@functools.lru_cache(maxsize=8)
def _collating_in(fetch: CodeType) -> int:
    """Returns the offset at which PyTorch's own `fetch` would be calling the collate function."""
    offsets = range(0, len(fetch.co_code), 2)
    return next((at for at in offsets if names.called_at(fetch, at) == "collate_fn"), 0)
