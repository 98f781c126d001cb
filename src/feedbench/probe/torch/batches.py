"""Looks at some early batches, for how they are mixed and padded."""

from __future__ import annotations

import inspect
import sys
from typing import Any

from .. import places
from ..data import fields
from ..data.mixing import Mixing
from ..data.padding import Padding
from ..facts.batches import BATCHES, MODEL_INPUT, BatchFacts, ModelInputFacts
from ..hook import Hook
from ..loader import Loader
from ..recorder import Recorder
from .loader import DataLoaders

_PASSES_TRIED = 3  # the first may be only a look at one batch
# They spread the samples evenly, if they shuffle at all.
_SOUND = ("RandomSampler", "SubsetRandomSampler", "WeightedRandomSampler", "DistributedSampler")
_DRAWS = {"shuffle", "randperm", "permutation", "randint", "randrange", "integers", "choice"}


class _Looks:
    """What has been seen of one loader."""

    def __init__(self) -> None:
        self.batches = self.passes = 0
        self.pass_began = 0  # the batch with which the pass of `mixing` began
        self.mixing: Mixing | None = None
        self.padding = Padding()
        self.due: set[int] = set()

    def plan(self) -> None:
        mixing = self.mixing.due if self.mixing else ()
        self.due = {*self.padding.due, *(self.pass_began + each for each in mixing)}


class Batches:
    def __init__(self, recorder: Recorder, hook: Hook) -> None:
        self._recorder, self._hook = recorder, hook
        self._generation = -1
        self._looks: dict[Loader, _Looks] = {}

    def opening(self, loader: Loader, _: Any) -> None:
        if self._generation != self._recorder.generation:
            self._generation, self._looks = self._recorder.generation, {}
            self._recorder.add_section(BATCHES, self._record)
        looks = self._looks.get(loader) or self._looks.setdefault(loader, _Looks())
        looks.passes += 1
        facts, mixing = loader.facts, looks.mixing
        is_sound = facts["shuffles"] and facts["sampler"] in _SOUND
        if is_sound or looks.passes > _PASSES_TRIED or (mixing and mixing.has_seen_enough):
            if mixing:  # the next pass may be another task's, with other classes
                mixing.due = set()
        else:
            looks.pass_began = looks.batches
            looks.mixing = Mixing(max(1, facts["workers"]) if facts["size"] is None else 1)
        looks.plan()

    def batch(self, loader: Loader, batch: Any) -> None:
        """Counts a batch, which is all that most of them cost, and cannot fail."""
        if looks := self._looks.get(loader):
            if looks.batches in looks.due and loader.evaluated <= loader.trained:
                self._hook.call(self._look, looks, batch)
            looks.batches += 1

    def _look(self, looks: _Looks, batch: Any) -> None:
        found, position = fields.of(batch), looks.batches - looks.pass_began
        if not position and looks.mixing and _is_shuffled_later():
            looks.mixing.due = set()
        mixing, padding = looks.mixing, looks.padding
        planned = padding.due, mixing and mixing.due
        if mixing and position in mixing.due:
            mixing.look(found, position)
        longest = padding.look(found) if looks.batches in padding.due else None
        if mixing and longest:
            mixing.drop_lengths(found, longest)
        if not position or planned != (padding.due, mixing and mixing.due):
            looks.plan()

    def _record(self) -> list[BatchFacts]:
        return [
            {
                "loader": loader.number,
                "columns": looks.mixing.record() if looks.mixing else [],
                "padding": looks.padding.record(),
            }
            for loader, looks in self._looks.copy().items()
        ]


class ModelInput:
    """Looks at what the model is given, since the loop may pad a batch, or trim a loader's."""

    def __init__(self, recorder: Recorder, hook: Hook) -> None:
        self._recorder, self._hook = recorder, hook
        self._steps, self._padding = 0, Padding()
        self._facts: ModelInputFacts = {"site": None, "width": None, "padding": None}

    def step(self, arguments: Any) -> None:
        if self._steps in self._padding.due:
            self._hook.call(self._look, arguments)
        self._steps += 1

    def _look(self, arguments: Any) -> None:
        found, padding = fields.of(arguments), self._padding
        padding.look(found)
        if not self._steps:
            self._recorder.add_section(MODEL_INPUT, self._facts.copy)
            self._facts["site"] = places.caller()
            widths = (max(each.shape[1:], default=0) for each in found if each.shape)
            self._facts["width"] = max(widths, default=None)
        self._facts["padding"] = padding.record()
        if self._steps >= max(padding.due, default=0):
            self._recorder.loop.on_step.remove(self.step)


def _is_shuffled_later() -> bool:
    """Tells whether a generator that shuffles takes the batches, as a WebLoader's may."""
    for code, *_ in places.stack_of(sys._getframe()):
        shuffles = "shuffle" in code.co_name.lower() or not _DRAWS.isdisjoint(code.co_names)
        if shuffles and code.co_flags & inspect.CO_GENERATOR:
            return True
    return False


def install(recorder: Recorder, hook: Hook) -> None:
    batches, loaders = Batches(recorder, hook), recorder.shared[DataLoaders]
    loaders.on_opening.append(lambda *given: hook.call(batches.opening, *given))
    loaders.on_batch.append(batches.batch)
    recorder.loop.on_step.append(ModelInput(recorder, hook).step)
