"""Finds the training loader of a process, counts its passes, and hands them to the Driver."""

from __future__ import annotations

import atexit
import functools
import os
import sys
import time
import weakref
from typing import Any, MutableMapping

from .. import handlers
from ..data import samples, snapshots
from ..hook import Hook
from ..torch.origins import Origins
from . import WANTED, training_loader, variants
from .driver import STEPS_TO_TELL, Driver
from .folder import Folder
from .players import Batches

_UNFED_PASSES, _UNFED_S = 50, 5.0  # of backward passes with no loader, for there to be none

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
        self.folder, self._origins, self._made = Folder(folder), origins, made
        self._record, self._driver = self.folder.record, Driver(self.folder)
        self._wanted: str | None = self.folder.read(WANTED)
        self._watched: weakref.WeakSet[Pass] = weakref.WeakSet()  # which may yet prove to be its
        self._in_pass = self._backward_at_pass = self._gaps = 0
        self._first_backward = self._opened = self._last_given = self._between_s = 0.0
        atexit.register(self._driver.at_exit)

    def open(self, source: Any, original: Any) -> Any:
        """Returns the iterator for a pass of any loader."""
        # One that was made beside the training loader is its twin, and not the next epoch's.
        is_new = not self._opened or self._origins.of(source).moment > self._opened
        if source is self._driver.source or (is_new and self._key(source) == self._wanted):
            self._opened = time.monotonic()
            return Pass(source, self._counted(self._whole_pass(source)))
        if self._wanted:
            self._find_twins()
            return original(source)
        self._record["loaders_seen"] += 1
        # A stream may count its epochs as it is opened, which a worker's copy would forget.
        state = training_loader.is_stream(source) and snapshots.of_loader(source)
        self._watched.add(watched := Pass(source, self._watch(source, original(source), state)))
        return watched

    def trained(self) -> None:
        self._record["backward_passes"] += 1
        if self._driver.source is not None:
            return
        now, backward = time.monotonic(), self._record["backward_passes"]
        if backward == 1:
            self._first_backward = now
            self.folder.save()
        is_unfed = backward >= _UNFED_PASSES and not self._watched
        if (is_unfed and now - self._first_backward > _UNFED_S) or self.folder.says_to_end():
            self.folder.end(backward)

    def _key(self, source: Any) -> str:
        return training_loader.key(source, self._origins.of(source))

    def _find_twins(self) -> None:
        while self._driver.source is not None and self._made:
            with handlers.suppress(Exception):  # one may be only half made
                other = self._made.popitem()[1]
                if training_loader.is_twin(other, self._driver.source, self._origins):
                    self._record["has_twin"] = True
                    if training_loader.is_odd(other, self._driver.source):
                        self._record["has_odd_twin"] = True

    def _watch(self, source: Any, iterator: Any, state: Any) -> Batches:
        """Yields a loader's batches untouched, until backward passes show it to be the one."""
        given, trained_at, last, sums, overwrites = 0, [], None, None, False
        for batch in iterator:
            if last is not None:
                overwrites, last = samples.checksums(last) != sums, None
            before, given = self._record["backward_passes"], given + 1
            yield batch
            if self._record["backward_passes"] > before and not self._wanted:
                trained_at.append(given)
                last, sums = batch, samples.checksums(batch)
            if len(trained_at) >= STEPS_TO_TELL and not self._wanted:
                self._wanted, self._opened = self._key(source), time.monotonic()
                self._record["group"] = given - trained_at[-2]
                if overwrites:
                    self._record["overwrites"] = True
                self._adopt(source)
                self._record["steps"] = self._in_pass = given
                self._record["passes"] = 1
                self._driver.state = state or snapshots.of_loader(source)
                yield from self._counted(self._driver.rest_of_pass(source, iterator, given))
                return

    def _adopt(self, source: Any) -> None:
        if self._driver.source is None:
            if distributed := training_loader.distributed():
                self._record["rank"] = distributed.get_rank()
                self._record["world"] = distributed.get_world_size()
            self._record["loader"] = training_loader.describe(source, self._origins.of(source))
        elif source is not self._driver.source:
            self._record["is_rebuilt"] = True
        self._driver.source = source
        self._find_twins()
        self.folder.save()

    def _counted(self, batches: Batches) -> Batches:
        opened = self._opened
        try:
            for batch in batches:
                self._record["steps"] += 1
                self._in_pass += 1
                self._last_given = time.monotonic()
                yield batch
                if self._opened != opened:
                    self._record["overlaps"] = True
                if self.folder.says_to_end():
                    self.folder.end(self._record["steps"])
            if training_loader.is_stream(self._driver.source):  # which may count epochs as they end
                self._driver.note_change("changed_in_pass")
            self._last_given = time.monotonic()
        finally:
            if os.getpid() == self.folder.pid:  # and not a worker that has inherited it
                batches.close()
                self.folder.save()

    def _whole_pass(self, source: Any) -> Batches:
        began, record = time.monotonic(), self._record
        if record["backward_passes"] > self._backward_at_pass or not record["passes"]:
            if record["passes"]:
                self._between_s += began - self._last_given
                self._gaps += 1
                record["between_s"] = self._between_s / self._gaps
                record["longest_pass"] = max(self._in_pass, record.get("longest_pass", 0))
            record["passes"] += 1
        self._in_pass, self._backward_at_pass = 0, record["backward_passes"]
        self._adopt(source)
        yield from self._driver.whole_pass(source, began)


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
        if not sessions or sessions[0].folder.pid != os.getpid():  # a rank may be forked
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
