"""A Hold finds or begins a loader's entry in the store, and keeps it from being removed."""

import fcntl
import os
import weakref
from contextlib import suppress
from typing import IO, Any

from feedbench.cache import isolation, size
from feedbench.cache.entry import MappedEntry
from feedbench.cache.keyed import KeyedCache
from feedbench.cache.store import Lineage, Store
from feedbench.data import states
from feedbench.errors import FeedbenchError
from feedbench.loader.cache.survey import Survey

_PASSING = "run"  # begins the key of an entry that is worth nothing once no process holds it
_LEAST_LIVE_SHARE = 0.75


class Hold:
    def __init__(self, survey: Survey, name: str, needed_bytes: float) -> None:
        store = isolation.store_at(None, None, shared=True)
        key = survey.key if survey.files else _PASSING + survey.key
        lineage = Lineage(states.digest(["DataLoader", survey.root]), survey.files)
        store.remove_superseded(lineage, key="")
        with store.locked():
            found = None
            for entry in store.entries():
                if isinstance(entry, MappedEntry) and entry.key == key:
                    is_sound = entry.places.exists() and entry.samples.exists()
                    is_stale = not survey.files or not is_sound or _is_worn(entry)
                    found = found if is_stale and store.discard(entry) else entry
                elif entry.key.startswith(_PASSING):
                    store.discard(entry)
            held_bytes = found.bytes if found else 0
            if not found or found.state != "complete":
                size.require_disk(needed_bytes - held_bytes, store.root, "FEEDBENCH_HOME")
            where = f"in {survey.root}" if survey.files else "until its run ends"
            about = f"fb.DataLoader on {name}: {survey.what}, {where}"
            self.entry = found or MappedEntry.create(store.root, key, about)
            for file in (self.entry.samples, self.entry.places):
                os.close(os.open(file, os.O_RDONLY | os.O_CREAT, 0o600))
            weakref.finalize(self, _release, os.getpid(), store, self.entry, self.entry.hold())
        lineage.record_in(self.entry)


def _is_worn(entry: MappedEntry) -> bool:
    """Returns whether much of an entry is taken up by records that were replaced."""
    live = KeyedCache(entry, 0).live_bytes
    return live < _LEAST_LIVE_SHARE * entry.samples.stat().st_size


def _release(owner: int, store: Store, entry: MappedEntry, lock: IO[Any]) -> None:
    if os.getpid() == owner:
        fcntl.flock(lock, fcntl.LOCK_UN)  # closing would leave it to the workers that were forked
        if entry.key.startswith(_PASSING) and entry.folder.exists():
            # The collector may call while this thread has the store. The next Hold then removes it.
            with suppress(FeedbenchError), store.locked(patience_s=1):
                store.discard(entry)
    lock.close()
