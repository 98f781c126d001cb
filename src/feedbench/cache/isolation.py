"""In a job's process, every disk cache goes to a private folder, and so starts in a known state.

That holds for a builder's own `Dataset.cache(path)` too. A finished cache is served to any dataset
that names its path, so one that a job left there, of a subset, would spoil the user's training.
"""

import functools
import os
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from feedbench import home
from feedbench.cache.entry import bytes_at
from feedbench.cache.meter import Meter
from feedbench.cache.store import Directory, Store


@dataclass
class Isolation:
    counts_users_caches: bool = False  # which slows their filling a little
    as_found: bool = False  # whether a private prefix starts with links to the user's files
    named_log: Path | None = None  # gets each prefix that is named, even if the job then fails
    meters: list[Meter] = field(default_factory=list)
    _stores: dict[Store, Store] = field(default_factory=dict)
    _prefixes: dict[str, tuple[Path, Meter]] = field(default_factory=dict)

    def store_for(self, directory: Directory) -> Store:
        lasting = Store.at(directory)
        if lasting not in self._stores:
            parent = None if directory is None else lasting.root.parent
            self._stores[lasting] = Store(home.new_scratch(parent))
        return self._stores[lasting]

    def keep_caches(self) -> None:
        for lasting, private in self._stores.items():
            lasting.adopt(private)

    def redirected(self, named: str) -> tuple[Path, Meter]:
        if named not in self._prefixes:
            private, found = home.new_scratch() / "cache", Path(named).absolute()
            if self.named_log and "://" not in named:
                with self.named_log.open("ab") as log:
                    log.write(os.fsencode(found) + b"\0")
            if self.as_found:
                _link_files(found, private)
            index = private.with_suffix(".index")
            self.meters.append(meter := Meter(lambda: (bytes_at(private), index.exists())))
            self._prefixes[named] = private, meter
        return self._prefixes[named]


current: Isolation | None = None


def begin(isolation: Isolation) -> Isolation:
    """For the rest of this process, or until the next call."""
    global current
    current = isolation
    try:
        import wrapt
    except ImportError:  # TensorFlow requires it, so there is no tf.data here either
        return isolation
    wrapt.register_post_import_hook(_take_over_cache, "tensorflow")
    return isolation


def store_at(directory: Directory) -> Store:
    return current.store_for(directory) if current else Store.at(directory)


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
        if current is None or known is None:
            return original(dataset, filename, name)
        if known:
            private, meter = current.redirected(os.fsdecode(known))
            filename = os.fsencode(private)
        else:
            current.meters.append(meter := Meter(files=None))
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
