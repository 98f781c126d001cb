"""In a job's process, every disk cache goes to a private folder, and so starts in a known state.

That holds for a builder's own `Dataset.cache(path)` too. A finished cache is served to any dataset
that names its path, so one that a job left there, of a subset, would spoil the user's training.
"""

import functools
import os
import sys
import traceback
import uuid
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from feedbench import home
from feedbench.cache.entry import bytes_at
from feedbench.cache.meter import Files, Meter
from feedbench.cache.store import Directory, Store

_PACKAGE = str(Path(__file__).parents[1])


@dataclass
class Isolation:
    counts_users_caches: bool = False  # which slows their filling a little
    as_found: bool = False  # whether a private prefix starts with links to the user's files
    named_log: Path | None = None  # gets each prefix that is named, even if the job then fails
    job: str = field(default_factory=lambda: uuid.uuid4().hex)  # the same in all its processes
    cold: bool = False
    meters: list[Meter] = field(default_factory=list)
    _stores: dict[tuple[Store, bool, bool], Store] = field(default_factory=dict)
    rank: int = 0  # whose pipeline is being built or read
    _prefixes: dict[str, Path] = field(default_factory=dict)
    _meter_of: dict[Hashable, Meter] = field(default_factory=dict)
    _made_this_step: Counter[Hashable] = field(default_factory=Counter)

    def store_for(self, directory: Directory, shared: bool, can_last: bool) -> Store:
        """One that is `shared` is the same for all the job's processes on this host."""
        lasting = Store.at(directory)
        if (kind := (lasting, shared, can_last)) not in self._stores:
            parent = None if directory is None else lasting.root.parent
            name = f"{self.job} {can_last}"
            folder = home.shared_scratch(name, parent) if shared else home.new_scratch(parent)
            self._stores[kind] = Store(folder)
        return self._stores[kind]

    def files(self) -> list[Path]:
        folders = [store.root for store in list(self._stores.values())]
        folders += [prefix.parent for prefix in list(self._prefixes.values())]
        return [path for folder in folders for path in folder.rglob("*") if path.is_file()]

    def keep_caches(self) -> None:
        for (lasting, _, can_last), private in self._stores.items():
            if can_last:
                lasting.adopt(private)

    def followed(self, pipeline: Iterable[Any], rank: int) -> Iterator[Any]:
        """A builder that is a generator makes its caches as it is read."""
        self.rank = rank
        for batch in pipeline:
            yield batch
            self.rank = rank
            self._made_this_step.clear()

    def meter_on_disk(self, identity: Hashable, files: Files) -> Meter:
        meter = self._meter(identity, files)
        meter.files = files
        return meter

    def meter_in_memory(self) -> Meter:
        """A cache that the same lines make again in a later step takes the earlier one's place."""
        stack = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(None)]
        lines = (self.rank, *(each for each in stack if not each[0].startswith(_PACKAGE)))
        self._made_this_step[lines] += 1
        return self._meter((lines, self._made_this_step[lines]), files=None)

    def redirected(self, named: str) -> tuple[Path, Meter]:
        found = Path(named).absolute()
        if self.named_log and "://" not in named:
            with self.named_log.open("ab") as log:
                log.write(os.fsencode(f"{self.rank}:{found}\0"))
        if named not in self._prefixes:
            self._prefixes[named] = home.new_scratch() / "cache"
            if self.as_found:
                _link_files(found, self._prefixes[named])
        private = self._prefixes[named]
        index = private.with_suffix(".index")
        return private, self._meter(private, lambda: (bytes_at(private), index.exists()))

    def redirected_in_graph(self, tf: Any, named: Any) -> Any:
        """For a path that is known only as the graph runs. An empty one still means memory."""
        if "" not in self._prefixes:
            self._prefixes[""] = home.new_scratch() / "cache-"
        number = tf.strings.as_string(tf.strings.to_hash_bucket_fast(named, 2**62))
        return tf.where(tf.equal(named, ""), "", os.fsencode(self._prefixes[""]) + number)

    def _meter(self, identity: Hashable, files: Files | None) -> Meter:
        """One for each cache, however often its dataset is built."""
        if identity not in self._meter_of:
            self.meters.append(self._meter_of.setdefault(identity, Meter(files)))
        return self._meter_of[identity]


current: Isolation | None = None


def begin(isolation: Isolation) -> None:
    """For the rest of this process, or until the next call."""
    global current
    current = isolation
    try:
        import wrapt
    except ImportError:  # TensorFlow requires it, so there is no tf.data here either
        return
    wrapt.register_post_import_hook(_take_over_cache, "tensorflow")


def ranks_by_prefix(named_log: Path) -> dict[Path, set[int]]:
    ranks: dict[Path, set[int]] = {}
    for record in os.fsdecode(named_log.read_bytes()).split("\0")[:-1]:
        rank, _, prefix = record.partition(":")
        ranks.setdefault(Path(prefix), set()).add(int(rank))
    return ranks


def store_at(directory: Directory, passing_key: str | None, *, shared: bool = False) -> Store:
    """`passing_key` is that of a cache which is of no use to a later run."""
    if current:
        return current.store_for(directory, shared, can_last=not passing_key)
    if not passing_key:
        return Store.at(directory)
    parent = None if directory is None else Store.at(directory).root.parent
    return Store(home.shared_scratch(passing_key, parent))


def plain_cache(dataset: Any, filename: Any = "") -> Any:
    method = sys.modules["tensorflow"].data.Dataset.cache
    return getattr(method, "__wrapped__", method)(dataset, filename)


def _take_over_cache(tf: Any) -> None:
    original = tf.data.Dataset.cache
    if hasattr(original, "__wrapped__"):
        return

    @functools.wraps(original)
    def cache(dataset: Any, filename: Any = "", name: str | None = None) -> Any:
        from feedbench.cache import counting

        known = tf.get_static_value(filename) if tf.is_tensor(filename) else filename
        if current is None or filename is None:
            return original(dataset, filename, name)
        if known is None:
            return original(dataset, current.redirected_in_graph(tf, filename), name)
        if known:
            private, meter = current.redirected(os.fsdecode(known))
            filename = os.fsencode(private)
        else:
            meter = current.meter_in_memory()
        if current.counts_users_caches:
            dataset = counting.counted(dataset, meter)
        return original(dataset, filename, name)

    tf.data.Dataset.cache = cache


def _link_files(found: Path, private: Path) -> None:
    """tf.data only ever reads a file that it finds, or deletes it, and then only the link goes."""
    for file in found.parent.glob("*"):
        rest = file.name.removeprefix(found.name)
        if rest != file.name and rest.startswith((".index", ".data-", "_0.lockfile", "_0.index")):
            Path(f"{private}{rest}").symlink_to(file)
