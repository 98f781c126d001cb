"""Sends every disk cache in a job's process to a private folder, so it starts in a known state.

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
    """One job's private caches, and their meters."""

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
        """Returns the job's private store. A `shared` one serves all its processes on this host."""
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
        """Moves the job's complete caches to the stores that outlast it."""
        for (lasting, _, can_last), private in self._stores.items():
            if can_last:
                lasting.adopt(private)

    def followed(self, pipeline: Iterable[Any], rank: int) -> Iterator[Any]:
        """Yields a pipeline's batches, and counts the caches that a generator makes as `rank`'s."""
        self.rank = rank
        for batch in pipeline:
            yield batch
            self.rank = rank
            self._made_this_step.clear()

    def meter(self, identity: Hashable, files: Files | None) -> Meter:
        """Returns a cache's one meter, however often its dataset is built."""
        if identity not in self._meter_of:
            self.meters.append(self._meter_of.setdefault(identity, Meter(files)))
        self._meter_of[identity].files = files
        return self._meter_of[identity]

    def meter_in_memory(self) -> Meter:
        """Returns a memory cache's meter, which the same lines get again in a later step."""
        stack = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(None)]
        lines = (self.rank, *(each for each in stack if not each[0].startswith(_PACKAGE)))
        self._made_this_step[lines] += 1
        return self.meter((lines, self._made_this_step[lines]), files=None)

    def redirected(self, named: str) -> tuple[Path, Meter]:
        """Returns the private prefix that stands for the one that a user named, and its meter."""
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
        return private, self.meter(private, lambda: (bytes_at(private), index.exists()))

    def redirected_in_graph(self, tf: Any, named: Any) -> Any:
        """Redirects a path that is known only as the graph runs. An empty one means memory."""
        if "" not in self._prefixes:
            self._prefixes[""] = home.new_scratch() / "cache-"
        number = tf.strings.as_string(tf.strings.to_hash_bucket_fast(named, 2**62))
        return tf.where(tf.equal(named, ""), "", os.fsencode(self._prefixes[""]) + number)


current: Isolation | None = None


def begin(isolation: Isolation) -> None:
    """Isolates every cache for the rest of this process, or until the next call."""
    global current
    current = isolation
    try:
        import wrapt
    except ImportError:  # TensorFlow requires it, so there is no tf.data here either
        return
    wrapt.register_post_import_hook(_take_over_cache, "tensorflow")


def ranks_by_prefix(named_log: Path) -> dict[Path, set[int]]:
    """Returns the ranks that named each prefix, from a job's `named_log`."""
    ranks: dict[Path, set[int]] = {}
    for record in os.fsdecode(named_log.read_bytes()).split("\0")[:-1]:
        rank, _, prefix = record.partition(":")
        ranks.setdefault(Path(prefix), set()).add(int(rank))
    return ranks


def store_at(directory: Directory, scratch_key: str | None, *, shared: bool = False) -> Store:
    """Returns the store for a cache: a job's own, a scratch one, or the one in `directory`.

    `scratch_key` is given for a cache that is of no use to a later run.
    """
    if current:
        return current.store_for(directory, shared, can_last=not scratch_key)
    if not scratch_key:
        return Store.at(directory)
    parent = None if directory is None else Store.at(directory).root.parent
    return Store(home.shared_scratch(scratch_key, parent))


def plain_cache(dataset: Any, filename: Any = "") -> Any:
    """Calls TensorFlow's own `Dataset.cache`, which nothing redirects."""
    method = sys.modules["tensorflow"].data.Dataset.cache
    return getattr(method, "__wrapped__", method)(dataset, filename)


def _take_over_cache(tf: Any) -> None:
    original = tf.data.Dataset.cache
    if hasattr(original, "__wrapped__"):
        return

    @functools.wraps(original)
    def cache(dataset: Any, filename: Any = "", name: str | None = None) -> Any:
        from feedbench.cache import tf_stages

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
            dataset = tf_stages.counted(dataset, meter)
        return original(dataset, filename, name)

    tf.data.Dataset.cache = cache


def _link_files(found: Path, private: Path) -> None:
    """Links a private prefix to the user's files, which tf.data only ever reads or unlinks."""
    for file in found.parent.glob("*"):
        rest = file.name.removeprefix(found.name)
        if rest != file.name and rest.startswith((".index", ".data-", "_0.lockfile", "_0.index")):
            Path(f"{private}{rest}").symlink_to(file)
