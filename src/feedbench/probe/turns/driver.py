"""The Driver feeds the training loader's passes from a Player for each order in turn."""

from __future__ import annotations

import functools
import os
import time
from typing import Any, Literal

from ..data import snapshots
from . import CEILING, PASSES, Order, Turn, Variant, training_loader, variants
from .folder import Folder
from .players import Batches, Indices, Passes, Player, Steps, Stream, as_it_is

STEPS_TO_TELL = 2  # with a backward pass, for a loader to be the training one
_PASSES_COMPARED = 100


class Driver:
    def __init__(self, folder: Folder) -> None:
        self._folder, self._record = folder, folder.record
        self.source: Any = None  # the training loader, once it is found
        self.state: Any = None  # its dataset's, when that was last looked at
        self._player: Any = None
        self._orders = self._trained_before = 0
        self._state_before: Any = None
        self._surroundings = variants.Surroundings()

    def rest_of_pass(self, source: Any, iterator: Any, given: int) -> Batches:
        """Yields the rest of a pass that the script's own iterator has begun."""
        if training_loader.is_stream(source):
            yield from self._stream(source, iterator, variants.own(source))
            return
        drawn, iterator._sampler_iter = iterator._sampler_iter, iter(())
        for batch in iterator:  # what its workers have in hand
            given += 1
            yield batch
        total = training_loader.length(source)
        yield from self._steps_of(source, Indices(drawn, total and max(0, total - given), total))

    def whole_pass(self, source: Any, began: float) -> Batches:
        """Yields a pass. The time since it `began` is the probe's own so far."""
        self.note_change("changed_between")
        if isinstance(self._player, Passes):
            self._player.leave_out(time.monotonic() - began)
        if self._player and self._player.is_playing:  # in a pass that the script has left
            self._player.leave()
        player = self._current(source)
        if isinstance(player, Passes):
            self._begin(player)
            yield from player.play(source, self._record["backward_passes"] > 0)
        elif isinstance(player, Stream):
            self._begin(player)
            iterator = variants.build(source, player.order)._get_iterator()
            yield from self._stream(source, iterator, player.order.variant)
        else:
            total = training_loader.length(source)
            yield from self._steps_of(source, Indices(iter(source._index_sampler), total, total))

    def note_change(self, when: Literal["changed_in_pass", "changed_between"]) -> None:
        if self.state and self._record["passes"] <= _PASSES_COMPARED and (name := self._changed()):
            self._record.setdefault(when, name)

    def at_exit(self) -> None:
        if os.getpid() == self._folder.pid:
            if isinstance(self._player, Passes):
                self._player.tell()
            self._folder.save()

    def _steps_of(self, source: Any, indices: Indices) -> Batches:
        while indices.are_left():
            player = self._current(source)
            if isinstance(player, Passes):  # which begins with the next pass
                yield from as_it_is(source, indices)
                return
            self._begin(player)
            yield from player.play(indices)

    def _stream(self, source: Any, iterator: Any, variant: Variant) -> Batches:
        """Yields a stream's pass, with as many turns as its one variant can take."""
        started, ended = time.monotonic(), object()
        while isinstance(player := self._current(source), Stream):
            if player.order.kind != CEILING and player.order.variant != variant:
                break
            self._record["playing"], before = self._orders, self._record["steps"]
            self._folder.save()
            yield from player.play(iterator, started, is_first=before < STEPS_TO_TELL)
            if self._record["steps"] - before < player.order.count:
                return
        while (batch := next(iterator, ended)) is not ended:
            yield batch

    def _changed(self) -> str | None:
        before, self.state = self.state, snapshots.of_loader(self.source)
        return training_loader.changed(before, self.state) if before else None

    def _current(self, source: Any) -> Any:
        """Returns the player of the order in hand, or else waits for the next order."""
        if self._player and not self._player.is_over:
            is_stale = self._player.source is not source and isinstance(self._player, Steps)
            if not is_stale and not self._player.is_taken:
                return self._player
            order = self._player.order
        else:
            self._player = None  # so that its workers end
            self._orders += 1
            order = self._folder.order(self._orders)
        report = functools.partial(self._report, self._orders, order)
        if order.kind == PASSES:
            self._player = Passes(source, order, report)
        elif training_loader.is_stream(source):
            self._player = Stream(source, order, report)
        else:
            is_first = self._record["steps"] < STEPS_TO_TELL
            self._player = Steps(source, order, report, is_first)
        return self._player

    def _begin(self, player: Player) -> None:
        if self._record.get("playing") != self._orders:
            self._surroundings.enter(player.order)
            self._record["playing"] = self._orders
            self._trained_before, self._state_before = self._record["backward_passes"], None
            if variants.own(player.source).workers and not player.order.variant.workers:
                self._state_before = snapshots.of_loader(player.source)
            self._folder.save()

    def _report(self, number: int, order: Order, turn: Turn) -> None:
        if order.kind != PASSES:
            if not training_loader.is_stream(self.source):
                has_trained = self._record["backward_passes"] != self._trained_before
                if not has_trained and "failure" not in turn:
                    turn = {"steps": 0}  # the script has only evaluated on it
                if self._state_before:
                    after = snapshots.of_loader(self.source)
                    turn["spoils"] = training_loader.has_filled(self._state_before, after)
            if not turn.get("spoils") and (name := self._changed()):
                self._record.setdefault("changed_in_pass", name)
        elif not self.state:
            self._changed()
        self._record["turns"][str(number)] = turn
        self._folder.save()
