"""Wraps tf.data's own caches, so that one on disk is either complete or absent."""

import os
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import tensorflow as tf

from feedbench.cache import isolation, size, tf_stages
from feedbench.cache.entry import Entry
from feedbench.cache.store import NO_FILES, Directory, Lineage, Store
from feedbench.cache.tf_stages import stopped_at_exit, with_length, without_autograph

Dataset = tf.data.Dataset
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


@without_autograph
def on_disk(
    elements: Any,
    key: Callable[[], str],
    about: str,
    directory: Directory,
    predict: Callable[[], float],
    lineage: Lineage | None,
    require_unchanged: Callable[[], None],
) -> Any:
    """Returns the elements cached in a store, where only a complete cache is ever read.

    `key` is called at each epoch's start and end. `predict` is called if the cache has to be
    filled, and returns its bytes. With no `lineage`, the cache ends with this process.
    """
    store = isolation.store_at(directory, None if lineage else key())
    entries = _EpochEntries(store, key, about, lineage or NO_FILES, require_unchanged)
    if not entries.is_complete():
        store.require_writable()
        size.require_disk(predict(), store.root)
    if isolation.current:
        meter = isolation.current.meter_on_disk((store, key()), entries.files)
        elements = tf_stages.counted(elements, meter)

    def tell(method: Callable[[Path], None], prefix: Any) -> None:
        tf.numpy_function(lambda name: method(Path(os.fsdecode(name))), [prefix], [])

    def sealed(prefix: Any) -> Any:
        tell(entries.end_epoch, prefix)
        return elements.take(0)

    def one_epoch(_: Any) -> Any:
        prefix = tf.numpy_function(lambda: os.fsencode(entries.begin_epoch()), [], tf.string)
        prefix.set_shape([])
        watched = _watched_for_errors(elements, lambda: tell(entries.lost_nothing, prefix))
        cached = isolation.plain_cache(watched, prefix)
        return cached.concatenate(Dataset.from_tensors(prefix).flat_map(sealed))

    epoch = Dataset.range(1).flat_map(one_epoch).with_options(elements.options())
    count = int(elements.cardinality())
    return stopped_at_exit(with_length(epoch, count) if count >= 0 else epoch)


@dataclass(eq=False)
class _EpochEntries:
    """Chooses the entry that each epoch of one dataset reads or fills."""

    store: Store
    key: Callable[[], str]
    about: str
    lineage: Lineage
    require_unchanged: Callable[[], None]
    _held: dict[Entry, IO[Any]] = field(default_factory=dict)
    _whole: set[Path] = field(default_factory=set)  # the prefixes of fills that skipped no error

    def is_complete(self) -> bool:
        key = self.key()
        self.store.remove_superseded(self.lineage, key)
        with self.store.locked():
            return self._sound_entry(key) is not None

    def begin_epoch(self) -> Path:
        """Returns the prefix of a complete cache, or else of a new one that no one else writes."""
        entry = self._for_an_epoch(self.key())
        if entry.state != "complete":
            self.require_unchanged()
        self.lineage.record_in(entry)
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
            entry = Entry.create(self.store.root, key, self.about)
            self._held[entry] = entry.hold()
            Path(f"{entry.prefix}{_WRITING}").touch()
            return entry

    def lost_nothing(self, prefix: Path) -> None:
        self._whole.add(prefix)

    def end_epoch(self, prefix: Path) -> None:
        """Seals the entry that this epoch filled, unless it skipped an error or its key changed."""
        if prefix not in self._whole:
            return
        self._whole.remove(prefix)
        key = self.key()
        with self.store.locked():
            for entry in self._held:
                if (entry.prefix, entry.key) == (prefix, key):
                    entry.seal()

    def files(self) -> tuple[int, bool]:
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

        for entry in sorted(self.store.entries(), key=preference):
            if entry.state == "unfinished":
                self.store.discard(entry)
            elif entry.key != key:
                continue
            elif chosen is None and entry.is_sound(_passes_checksums):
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


def _watched_for_errors(elements: Any, if_none: Callable[[], None]) -> Any:
    """Returns the same elements, and calls `if_none` at their end if none of them failed.

    A loop may carry on after an error, and tf.data would then finish a cache with a hole in it.
    `enumerate` numbers the failed attempts too, so at an end mark its count tells if any failed.
    """
    end = Dataset.from_tensors(tf.experimental.Optional.empty(elements.element_spec))
    marked = elements.map(lambda *parts: _optional(elements, parts)).concatenate(end).enumerate()

    def count(delivered: Any, numbered: Any) -> tuple[Any, Any]:
        attempts, element = numbered
        tf.cond(~element.has_value() & tf.equal(attempts, delivered), if_none, lambda: None)
        return delivered + 1, element

    counted = marked.scan(tf.constant(0, tf.int64), count)
    return counted.take_while(lambda each: each.has_value()).map(lambda each: each.get_value())


def _optional(elements: Any, parts: tuple[Any, ...]) -> Any:
    # `map` unpacks a plain tuple, and nothing else.
    whole = parts if type(elements.element_spec) is tuple else parts[0]
    return tf.experimental.Optional.from_value(whole)


def _passes_checksums(prefix: Path) -> bool:
    try:
        reader = tf.train.load_checkpoint(str(prefix))
        for name in reader.get_variable_to_dtype_map():
            reader.get_tensor(name)
    except (tf.errors.OpError, RuntimeError, ValueError, IndexError):
        return False
    return True
