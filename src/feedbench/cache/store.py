"""A Store is a folder of entries. One lock guards every choice, creation and removal in it."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock

from feedbench import atomic, home
from feedbench.cache.entry import SOURCES, Entry
from feedbench.data import states
from feedbench.errors import FeedbenchError

Directory = str | os.PathLike[str] | None
_SUBFOLDER = "feedbench-caches"
_NAME_DIGITS = 16


@dataclass(frozen=True)
class Lineage:
    """The files that a cache is made from, by which a store finds the entries that are outdated.

    An entry is superseded once its own files have changed. One of another split, shard, recipe or
    subset is not, however alike the two look.
    """

    role: str  # a digest; only entries with the same one are looked at
    paths: Sequence[str] = field(default=(), repr=False)  # absolute; of files or folders
    grows: bool = False  # whether the paths are a listing, to which new files would be added

    def record_in(self, entry: Entry) -> None:
        """Writes the files' present state into an entry, which must be held.

        Without its record an entry is still served, but never superseded.
        """
        record = self._record_of(entry)
        if self.paths and not entry.is_read_only and not record.exists():
            found = states.of_paths(self.paths)
            facts = {"paths": list(found), "state": states.digest(found.values())}
            with suppress(OSError), atomic.replacing(record) as file:
                file.write(json.dumps(facts).encode())

    def supersedes(self, entry: Entry) -> bool:
        """Returns whether an entry of this lineage was made from files that have since changed."""
        record = self._record_of(entry)
        try:
            facts, made = json.loads(record.read_bytes()), record.stat().st_mtime_ns
            paths, state = set(facts["paths"]), facts["state"]
            if self.grows and paths < (now := set(self.paths)):
                # A subset left out files that were there, and an outgrown listing did not.
                is_newer = (os.stat(path).st_ctime_ns >= made for path in now - paths)  # noqa: PTH116
                if all(is_newer):
                    return True
            return bool(states.digest(states.of_paths(paths).values()) != state)
        except (OSError, ValueError, KeyError, TypeError):
            return False

    def _record_of(self, entry: Entry) -> Path:
        return entry.folder / f"{SOURCES}{self.role[:_NAME_DIGITS]}.json"


NO_FILES = Lineage("")


@dataclass(frozen=True)
class Store:
    root: Path

    @classmethod
    def at(cls, directory: Directory) -> "Store":
        """Returns the store in `directory`, without creating it, or else the one in the home."""
        require_directory(directory)
        if directory is None:
            return cls(home.folder("caches"))
        return cls(Path(directory).expanduser().absolute() / _SUBFOLDER)

    @property
    def is_read_only(self) -> bool:
        """Returns whether its caches can only be used, and none begun, mended or removed."""
        return self.root.is_dir() and not os.access(self.root, os.W_OK)

    @contextmanager
    def locked(self, patience_s: float = -1) -> Iterator[None]:
        import fcntl  # Windows has none, and opening a result needs this module there too

        lock = self.root / ".lock"
        try:
            with ExitStack() as held:
                if self.is_read_only:
                    with suppress(OSError):  # others may write here, through another mount
                        fcntl.flock(held.enter_context(lock.open()), fcntl.LOCK_SH)
                else:
                    self.root.mkdir(parents=True, exist_ok=True)
                    held.enter_context(FileLock(lock, patience_s))
                yield
        except OSError as error:
            raise self._unwritable(error.strerror or str(error)) from error

    def require_writable(self) -> None:
        if self.is_read_only:
            raise self._unwritable("It is read-only, and holds no finished cache of this data")

    def entries(self) -> list[Entry]:
        """Returns the entries, oldest first."""
        found = filter(None, map(Entry.found_at, self.root.glob("*-*")))
        return sorted(found, key=lambda entry: (entry.created, entry.folder))

    def listing(self) -> list[tuple[Entry, bool]]:
        """Returns each entry, and whether it is in use."""
        if not self.root.exists():
            return []
        with self.locked():
            return [(entry, entry.is_held()) for entry in self.entries()]

    def discard(self, entry: Entry) -> bool:
        """Removes an entry if it can be, and is not in use. The store must be locked."""
        if self.is_read_only or entry.is_held():
            return False
        entry.remove()
        return True

    def clear(self, entries: Iterable[Entry]) -> list[Entry]:
        """Removes the given entries, and returns those that were kept because they are in use."""
        if not self.root.exists():
            return []
        if self.is_read_only:
            raise FeedbenchError(f"Cannot remove caches from {self.root}: it is read-only.")
        with self.locked():
            return [entry for entry in entries if not self.discard(entry)]

    def remove_superseded(self, lineage: Lineage, key: str) -> None:
        """Removes a lineage's outdated entries. Those in use stay, for a later run to remove."""
        others = [] if self.is_read_only else [e for e in self.entries() if e.key != key]
        if superseded := list(filter(lineage.supersedes, others)):
            self.clear(superseded)

    def adopt(self, other: "Store") -> None:
        """Moves in the complete entries of a store on the same disk."""
        for entry in other.entries():
            for record in entry.folder.glob(f"{SOURCES}*.json"):
                lineage = Lineage(role=record.stem.removeprefix(SOURCES))
                self.remove_superseded(lineage, entry.key)
        with self.locked():
            known = {entry.key for entry in self.entries() if entry.state == "complete"}
            for entry in other.entries():
                if entry.state == "complete" and entry.key not in known:
                    entry.folder.rename(self.root / entry.folder.name)

    def _unwritable(self, cause: str) -> FeedbenchError:
        return FeedbenchError(
            f"Cannot write a cache in {self.root}: {cause}. "
            "Set `directory` or FEEDBENCH_HOME to a writable folder with room."
        )


def require_directory(directory: object) -> None:
    is_folder = isinstance(directory, str | os.PathLike) and Path(directory).expanduser().is_dir()
    if directory is not None and not is_folder:
        raise FeedbenchError(f"directory must be a folder that exists, not {directory!r}.")
