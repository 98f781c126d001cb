"""Wraps tf.data's own caches, so that one on disk is either complete or absent."""

import os
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import tensorflow as tf

from feedbench.cache import isolation, size, tf_stages
from feedbench.cache.entry import Entry
from feedbench.cache.store import NO_FILES, Directory, Lineage
from feedbench.cache.tf_stages import stopped_at_exit, with_length, without_autograph

Dataset, Optional = tf.data.Dataset, tf.experimental.Optional
# tf.data deletes every file named like its partial ones when a writer ends, this one included.
_WRITING = "_0.writing"
_CUT_SHORT = (
    "A pass ended before the cache was complete, or skipped an error, so it is being filled again. "
    "Read one whole epoch to its end, and put take() and ignore_errors() before the cache."
)


def in_memory(elements: Any) -> Any:
    """Returns the elements cached in memory, and counted if this process is a job's."""
    if isolation.current:
        elements = tf_stages.counted(elements, isolation.current.meter_in_memory())
    return isolation.plain_cache(elements)


class DiskCache:
    """One dataset's cache in a store, where only a complete entry is ever read.

    `key` is called at each epoch's start and end, and `require_unchanged` before each fill. With no
    `lineage`, the cache ends with this process.
    """

    def __init__(
        self,
        key: Callable[[], str],
        about: str,
        directory: Directory,
        lineage: Lineage | None,
        require_unchanged: Callable[[], None],
    ) -> None:
        self._key, self._about, self._require_unchanged = key, about, require_unchanged
        self._store = isolation.store_at(directory, None if lineage else key())
        self._lineage = lineage or NO_FILES
        self._held: dict[Entry, IO[Any]] = {}
        self._whole: set[Path] = set()  # the prefixes of fills that skipped no error

    @without_autograph
    def of(self, elements: Any, predict: Callable[[], float]) -> Any:
        """Returns the elements, cached. `predict` gives the bytes if the cache has to be filled."""
        key = self._key()
        self._store.remove_superseded(self._lineage, key)
        with self._store.locked():
            found = self._sound_entry(key)
        if not found:
            self._store.require_writable()
            size.require_disk(predict(), self._store.root)
        if isolation.current:
            meter = isolation.current.meter((self._store, key), self._files)
            elements = tf_stages.counted(elements, meter)

        def tell(method: Callable[[Path], None], prefix: Any) -> None:
            tf.numpy_function(lambda name: method(Path(os.fsdecode(name))), [prefix], [])

        def sealed(prefix: Any) -> Any:
            tell(self._end_epoch, prefix)
            return elements.take(0)

        def one_epoch(_: Any) -> Any:
            prefix = tf.numpy_function(lambda: os.fsencode(self._begin_epoch()), [], tf.string)
            prefix.set_shape([])
            watched = _watched_for_errors(elements, lambda: tell(self._whole.add, prefix))
            cached = isolation.plain_cache(watched, prefix)
            return cached.concatenate(Dataset.from_tensors(prefix).flat_map(sealed))

        epoch = Dataset.range(1).flat_map(one_epoch).with_options(elements.options())
        count = int(elements.cardinality())
        return stopped_at_exit(with_length(epoch, count) if count >= 0 else epoch)

    def _begin_epoch(self) -> Path:
        """Returns the prefix of a complete cache, or else of a new one that no one else writes."""
        entry = self._for_an_epoch(self._key())
        if entry.state != "complete":
            self._require_unchanged()
        self._lineage.record_in(entry)
        return entry.prefix

    def _for_an_epoch(self, key: str) -> Entry:
        with self._store.locked():
            abandoned = [entry for entry in self._held if _was_abandoned(entry)]
            for each in abandoned:
                self._held.pop(each).close()
            if entry := self._sound_entry(key):
                return entry
            if abandoned:
                warnings.warn(_CUT_SHORT, RuntimeWarning, stacklevel=1)
            entry = Entry.create(self._store.root, key, self._about)
            self._held[entry] = entry.hold()
            Path(f"{entry.prefix}{_WRITING}").touch()
            return entry

    def _end_epoch(self, prefix: Path) -> None:
        """Seals the entry that this epoch filled, unless it skipped an error or its key changed."""
        if prefix not in self._whole:
            return
        self._whole.remove(prefix)
        key = self._key()
        with self._store.locked():
            for entry in self._held:
                if (entry.prefix, entry.key) == (prefix, key):
                    entry.seal()

    def _files(self) -> tuple[int, bool]:
        """Returns the bytes on disk, and whether they are a complete cache."""
        held = list(self._held)
        with suppress(FileNotFoundError):  # the writer may be finishing
            if complete := [entry for entry in held if entry.state == "complete"]:
                return complete[0].bytes, True
        return sum(entry.bytes for entry in held), False

    def _sound_entry(self, key: str) -> Entry | None:
        """Returns and holds a complete entry with this key, if there is one.

        It clears away what dead writers left, and this key's damaged and surplus entries.
        """
        chosen = None

        def preference(entry: Entry) -> tuple[bool, bool]:
            # One that is in use cannot be removed, so choosing it lets the others go.
            return entry not in self._held, not (entry.key == key and entry.is_held())

        for entry in sorted(self._store.entries(), key=preference):
            if entry.state == "unfinished":
                self._store.discard(entry)
            elif entry.key != key:
                continue
            elif chosen is None and entry.is_sound(_passes_checksums):
                chosen = entry
            else:
                if chosen is None and entry in self._held:
                    self._held.pop(entry).close()
                self._store.discard(entry)
        if chosen and chosen not in self._held:
            self._held[chosen] = chosen.hold()
        return chosen


def _was_abandoned(entry: Entry) -> bool:
    return entry.state == "unfinished" and not Path(f"{entry.prefix}{_WRITING}").exists()


def _watched_for_errors(elements: Any, if_none: Callable[[], None]) -> Any:
    """Returns the same elements, and calls `if_none` at their end if none of them failed.

    A loop may carry on after an error, and tf.data would then finish a cache with a hole in it.
    `enumerate` numbers the failed attempts too, so at an end mark its count tells if any failed.
    """
    end = Dataset.from_tensors(Optional.empty(elements.element_spec))
    is_unpacked = type(elements.element_spec) is tuple  # by `map`, which unpacks nothing else
    optional = elements.map(lambda *parts: Optional.from_value(parts if is_unpacked else parts[0]))

    def count(delivered: Any, numbered: Any) -> tuple[Any, Any]:
        attempts, element = numbered
        tf.cond(~element.has_value() & tf.equal(attempts, delivered), if_none, lambda: None)
        return delivered + 1, element

    counted = optional.concatenate(end).enumerate().scan(tf.constant(0, tf.int64), count)
    return counted.take_while(lambda each: each.has_value()).map(lambda each: each.get_value())


def _passes_checksums(prefix: Path) -> bool:
    try:
        reader = tf.train.load_checkpoint(str(prefix))
        for name in reader.get_variable_to_dtype_map():
            reader.get_tensor(name)
    except (tf.errors.OpError, RuntimeError, ValueError, IndexError):
        return False
    return True
