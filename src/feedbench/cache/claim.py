"""A Claim is one dataset's use of a store: which entry each of its epochs reads or fills."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from feedbench.cache.entry import Entry
from feedbench.cache.lineage import Lineage
from feedbench.cache.store import Store

# tf.data deletes every file named like its partial ones when a writer ends, this one included.
_WRITING = "_0.writing"
_CUT_SHORT = (
    "A pass ended before the cache was complete, or skipped an error, so it is being filled again. "
    "Read one whole epoch to its end, and put take() and ignore_errors() before the cache."
)


class Claim:
    def __init__(
        self,
        store: Store,
        key: Callable[[], str],
        about: str,
        lineage: Lineage,
        require_unchanged: Callable[[], None],
        passes_checksums: Callable[[Path], bool],
    ) -> None:
        self.store, self._key, self._about, self._lineage = store, key, about, lineage
        self._require_unchanged, self._passes_checksums = require_unchanged, passes_checksums
        self._held: dict[Entry, IO[Any]] = {}
        self._whole: set[Path] = set()

    def is_complete(self) -> bool:
        key = self._key()
        self.store.remove_superseded(self._lineage, key)
        with self.store.locked():
            return self._sound_entry(key) is not None

    def begin_epoch(self) -> Path:
        """The prefix of a complete cache, or else of a new one that no one else writes."""
        entry = self._for_an_epoch(self._key())
        if entry.state != "complete":
            self._require_unchanged()
        self._lineage.record_in(entry)
        return entry.prefix

    def _for_an_epoch(self, key: str) -> Entry:
        with self.store.locked():
            abandoned = [entry for entry in self._held if _was_abandoned(entry)]
            for each in abandoned:
                self._held.pop(each).close()
            if entry := self._sound_entry(key):
                return entry
            if abandoned:
                warnings.warn(_CUT_SHORT, RuntimeWarning, stacklevel=1)
            entry = Entry.create(self.store.root, key, self._about)
            self._held[entry] = entry.hold()
            Path(f"{entry.prefix}{_WRITING}").touch()
            return entry

    def lost_nothing(self, prefix: Path) -> None:
        self._whole.add(prefix)

    def end_epoch(self, prefix: Path) -> None:
        if prefix not in self._whole:
            return
        self._whole.remove(prefix)
        key = self._key()
        with self.store.locked():
            for entry in self._held:
                if (entry.prefix, entry.key) == (prefix, key):
                    entry.seal()

    def files(self) -> tuple[int, bool]:
        """The bytes on disk, and whether they are a complete cache."""
        held = list(self._held)
        with suppress(FileNotFoundError):  # the writer may be finishing
            if complete := [entry for entry in held if entry.state == "complete"]:
                return complete[0].bytes, True
        return sum(entry.bytes for entry in held), False

    def _sound_entry(self, key: str) -> Entry | None:
        """Clears away what dead writers left, and this key's damaged and surplus entries."""
        chosen = None

        def preference(entry: Entry) -> tuple[bool, bool]:
            # One that is in use cannot be removed, so choosing it lets the others go.
            return entry not in self._held, not (entry.key == key and entry.is_held())

        for entry in sorted(self.store.entries(), key=preference):
            if entry.state == "unfinished":
                self.store.discard(entry)
            elif entry.key != key:
                continue
            elif chosen is None and entry.is_sound(self._passes_checksums):
                chosen = entry
            else:
                if chosen is None and entry in self._held:
                    self._held.pop(entry).close()
                self.store.discard(entry)
        if chosen and chosen not in self._held:
            self._held[chosen] = chosen.hold()
        return chosen


def _was_abandoned(entry: Entry) -> bool:
    return entry.state == "unfinished" and not Path(f"{entry.prefix}{_WRITING}").exists()
