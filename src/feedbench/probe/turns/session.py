"""Finds the training loader of a process, and has the ordered variants feed its passes."""

from __future__ import annotations

import atexit
import functools
import json
import os
import sys
import time
import weakref
from typing import Any, Literal, MutableMapping

from .. import Stop, handlers
from ..data import samples
from ..hook import Hook
from ..limits import StopLimits
from ..torch.origins import Origins
from . import (
    CEILING,
    END,
    ORDER,
    PASSES,
    RECORD,
    WANTED,
    Order,
    Record,
    Turn,
    Variant,
    training_loader,
    variants,
)
from .players import Batches, Indices, Passes, Player, Steps, Stream, as_it_is

_STEPS_TO_TELL = 2  # with a backward pass, for a loader to be the training one
_UNFED_PASSES, _UNFED_S = 50, 5.0  # of backward passes with no loader, for there to be none
_PASSES_COMPARED = 100
_POLL_S = 0.005

Loaders = MutableMapping[int, Any]  # by id


class Pass:
    """What `iter(loader)` gives the script."""

    def __init__(self, source: Any, batches: Batches) -> None:
        self._source, self._batches = source, batches

    def __iter__(self) -> Pass:
        return self

    def __next__(self) -> Any:
        return next(self._batches)

    def __len__(self) -> int:
        return len(self._source)


class Session:
    def __init__(self, folder: str, origins: Origins, made: Loaders) -> None:
        self.pid, self._folder, self._origins, self._made = os.getpid(), folder, origins, made
        self._record: Record = {"backward_passes": 0, "loaders_seen": 0, "turns": {}}
        self._wanted: str | None = self._read(WANTED)
        self._source: Any = None
        self._watched: weakref.WeakSet[Pass] = weakref.WeakSet()  # which may yet prove to be its
        self._player: Any = None
        self._orders = self._steps = self._passes = self._in_pass = self._backward = 0
        self._backward_at_pass = self._gaps = 0
        self._first_backward = self._opened = self._last_given = self._between_s = 0.0
        self._state: Any = None  # the dataset's, when it was last looked at
        self._state_before: Any = None
        self._trained_before = 0
        self._limits = StopLimits(folder, None, 0)
        self._surroundings = variants.Surroundings()
        atexit.register(self._at_exit)

    def open(self, source: Any, original: Any) -> Any:
        """Returns the iterator for a pass of any loader."""
        # One that was made beside the training loader is its twin, and not the next epoch's.
        is_new = not self._opened or self._origins.of(source).moment > self._opened
        if source is self._source or (is_new and self._key(source) == self._wanted):
            self._opened = time.monotonic()
            return Pass(source, self._counted(self._drive(source)))
        if self._wanted:
            self._find_twins()
            return original(source)
        self._record["loaders_seen"] += 1
        # A stream may count its epochs as it is opened, which a worker's copy would forget.
        state = training_loader.is_stream(source) and training_loader.snapshot(source)
        self._watched.add(watched := Pass(source, self._watch(source, original(source), state)))
        return watched

    def trained(self) -> None:
        self._backward += 1
        if self._source is not None:
            return
        now = time.monotonic()
        if self._backward == 1:
            self._first_backward = now
            self._save()
        is_unfed = self._backward >= _UNFED_PASSES and not self._watched
        if is_unfed and now - self._first_backward > _UNFED_S:
            self._end(self._backward)
        else:
            self._end_if_told(self._backward)

    def _key(self, source: Any) -> str:
        return training_loader.key(source, self._origins.of(source))

    def _find_twins(self) -> None:
        while self._source is not None and self._made:
            with handlers.suppress(Exception):  # one may be only half made
                other = self._made.popitem()[1]
                if training_loader.is_twin(other, self._source, self._origins):
                    self._record["has_twin"] = True
                    if training_loader.is_odd(other, self._source):
                        self._record["has_odd_twin"] = True

    def _watch(self, source: Any, iterator: Any, state: Any) -> Batches:
        """Yields a loader's batches untouched, until backward passes show it to be the one."""
        given, trained_at, last, sums, overwrites = 0, [], None, None, False
        for batch in iterator:
            if last is not None:
                overwrites, last = samples.checksums(last) != sums, None
            before, given = self._backward, given + 1
            yield batch
            if self._backward > before and not self._wanted:
                trained_at.append(given)
                last, sums = batch, samples.checksums(batch)
            if len(trained_at) >= _STEPS_TO_TELL and not self._wanted:
                self._wanted, self._opened = self._key(source), time.monotonic()
                self._record["group"] = given - trained_at[-2]
                if overwrites:
                    self._record["overwrites"] = True
                self._adopt(source)
                self._steps = self._in_pass = given
                self._passes, self._state = 1, state or training_loader.snapshot(source)
                yield from self._counted(self._take_over(source, iterator, given))
                return

    def _adopt(self, source: Any) -> None:
        if self._source is None:
            distributed = sys.modules["torch"].distributed
            if distributed.is_available() and distributed.is_initialized():
                self._record["rank"] = distributed.get_rank()
                self._record["world"] = distributed.get_world_size()
            self._record["loader"] = training_loader.describe(source, self._origins.of(source))
        elif source is not self._source:
            self._record["is_rebuilt"] = True
        self._source = source
        self._find_twins()
        self._save()

    def _counted(self, batches: Batches) -> Batches:
        opened = self._opened
        try:
            for batch in batches:
                self._steps, self._in_pass = self._steps + 1, self._in_pass + 1
                self._last_given = time.monotonic()
                yield batch
                if self._opened != opened:
                    self._record["overlaps"] = True
                self._end_if_told(self._steps)
            if training_loader.is_stream(self._source):  # which may count its epochs as they end
                self._note_change("changed_in_pass")
            self._last_given = time.monotonic()
        finally:
            if os.getpid() == self.pid:  # and not a worker that has inherited it
                batches.close()
                self._save()

    def _take_over(self, source: Any, iterator: Any, given: int) -> Batches:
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

    def _drive(self, source: Any) -> Batches:
        self._begin_pass(source)
        if self._player and self._player.is_playing:  # in a pass that the script has left
            self._player.leave()
        player = self._current(source)
        if isinstance(player, Passes):
            self._begin(player)
            yield from player.play(source, self._backward > 0)
        elif isinstance(player, Stream):
            self._begin(player)
            iterator = variants.build(source, player.order)._get_iterator()
            yield from self._stream(source, iterator, player.order.variant)
        else:
            total = training_loader.length(source)
            yield from self._steps_of(source, Indices(iter(source._index_sampler), total, total))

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
            self._record["playing"], before = self._orders, self._steps
            self._save()
            yield from player.play(iterator, started, is_first=before < _STEPS_TO_TELL)
            if self._steps - before < player.order.count:
                return
        while (batch := next(iterator, ended)) is not ended:
            yield batch

    def _begin_pass(self, source: Any) -> None:
        began = time.monotonic()
        if self._backward > self._backward_at_pass or not self._passes:
            if self._passes:
                self._between_s, self._gaps = (
                    self._between_s + began - self._last_given,
                    self._gaps + 1,
                )
                self._record["between_s"] = self._between_s / self._gaps
                longest = max(self._in_pass, self._record.get("longest_pass", 0))
                self._record["longest_pass"] = longest
            self._passes += 1
        self._in_pass, self._backward_at_pass = 0, self._backward
        self._adopt(source)
        self._note_change("changed_between")
        if isinstance(self._player, Passes):
            self._player.leave_out(time.monotonic() - began)

    def _note_change(self, when: Literal["changed_in_pass", "changed_between"]) -> None:
        if self._state and self._passes <= _PASSES_COMPARED and (name := self._changed()):
            self._record.setdefault(when, name)

    def _changed(self) -> str | None:
        before, self._state = self._state, training_loader.snapshot(self._source)
        return training_loader.changed(before, self._state) if before else None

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
            while (words := self._read(ORDER.format(self._orders))) is None:
                if self._is_told_to_end():
                    raise Stop
                time.sleep(_POLL_S)
            order = Order(Variant(*words[0]), *words[1:])
        report = functools.partial(self._report, self._orders, order)
        if order.kind == PASSES:
            self._player = Passes(source, order, report)
        elif training_loader.is_stream(source):
            self._player = Stream(source, order, report)
        else:
            self._player = Steps(source, order, report, is_first=self._steps < _STEPS_TO_TELL)
        return self._player

    def _begin(self, player: Player) -> None:
        if self._record.get("playing") != self._orders:
            self._surroundings.enter(player.order)
            self._record["playing"] = self._orders
            self._trained_before, self._state_before = self._backward, None
            if variants.own(player.source).workers and not player.order.variant.workers:
                self._state_before = training_loader.snapshot(player.source)
            self._save()

    def _report(self, number: int, order: Order, turn: Turn) -> None:
        if order.kind != PASSES:
            if not training_loader.is_stream(self._source):
                if self._backward == self._trained_before and "failure" not in turn:
                    turn = {"steps": 0}  # the script has only evaluated on it
                if self._state_before:
                    after = training_loader.snapshot(self._source)
                    turn["spoils"] = training_loader.has_filled(self._state_before, after)
            if not turn.get("spoils") and (name := self._changed()):
                self._record.setdefault("changed_in_pass", name)
        elif not self._state:
            self._changed()
        self._record["turns"][str(number)] = turn
        self._save()

    def _is_told_to_end(self) -> bool:
        return os.path.exists(os.path.join(self._folder, END))

    def _end_if_told(self, step: int) -> None:
        if self._is_told_to_end():
            self._end(step)

    def _end(self, step: int) -> None:
        """Raises Stop at a step that all ranks agree on."""
        distributed = sys.modules["torch"].distributed
        has_ranks = distributed.is_available() and distributed.is_initialized()
        if self._limits.reached(step, 0, 1 + has_ranks):
            self._save()
            raise Stop

    def _at_exit(self) -> None:
        if os.getpid() == self.pid:
            if isinstance(self._player, Passes):
                self._player.tell()
            self._save()

    def _read(self, name: str) -> Any:
        with handlers.suppress(OSError), open(os.path.join(self._folder, name)) as file:
            return json.load(file)
        return None

    def _save(self) -> None:
        if sys.is_finalizing():
            return
        self._record["backward_passes"] = self._backward
        self._record["steps"], self._record["passes"] = self._steps, self._passes
        path = os.path.join(self._folder, RECORD.format(self.pid))
        with handlers.suppress(OSError):
            with open(f"{path}.new", "w") as file:
                json.dump(self._record, file)
            os.replace(f"{path}.new", path)


def install(folder: str) -> Hook:
    torch = sys.modules["torch"]
    data, origins = torch.utils.data, Origins()
    hook = Hook("turns", lambda: None)
    sessions: list[Session] = []
    made: Loaders = weakref.WeakValueDictionary()

    def setting(source: Any, name: str, value: Any) -> None:
        origins.setting(source, name, value)
        if name == "collate_fn":
            made[id(source)] = source

    def session() -> Session:
        if not sessions or sessions[0].pid != os.getpid():  # a rank may be forked
            sessions[:] = [Session(folder, origins, made)]
        return sessions[0]

    original = data.DataLoader.__iter__

    @functools.wraps(original)
    def opened(source: Any) -> Any:
        makers = (kind for kind in type(source).__mro__ if "_get_iterator" in vars(kind))
        maker = next(makers)
        is_known = maker is data.DataLoader or variants.is_fast(maker)
        if not hook.on or not is_known or data.get_worker_info() or variants.is_ours(source):
            return original(source)
        return session().open(source, original)

    hook.replace(data.DataLoader, "__iter__", opened)
    hook.observe(data.DataLoader, "__setattr__", setting)
    hook.observe(torch.autograd, "backward", lambda *_, **__: session().trained())
    return hook
