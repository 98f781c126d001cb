"""A Store is a folder of entries. One lock guards every choice, creation and removal in it."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from feedbench import home
from feedbench.cache.entry import Entry
from feedbench.cache.lineage import Lineage
from feedbench.errors import FeedbenchError

Directory = str | os.PathLike[str] | None
_SUBFOLDER = "feedbench-caches"


@dataclass(frozen=True)
class Store:
    root: Path

    @classmethod
    def at(cls, directory: Directory) -> "Store":
        """In `directory`, or under feedbench's home. Nothing is created in `directory` yet."""
        require_directory(directory)
        if directory is None:
            return cls(home.folder("caches"))
        return cls(Path(directory).expanduser().absolute() / _SUBFOLDER)

    @property
    def is_read_only(self) -> bool:
        """Its caches can then be used, but none begun, mended or removed."""
        return self.root.is_dir() and not os.access(self.root, os.W_OK)

    @contextmanager
    def locked(self) -> Iterator[None]:
        import fcntl  # Windows has none, and opening a result needs this module there too

        lock = self.root / ".lock"
        try:
            with ExitStack() as held:
                if self.is_read_only:
                    with suppress(OSError):  # others may write here, through another mount
                        fcntl.flock(held.enter_context(lock.open()), fcntl.LOCK_SH)
                else:
                    self.root.mkdir(parents=True, exist_ok=True)
                    held.enter_context(FileLock(lock))
                yield
        except OSError as error:
            raise self._unwritable(error.strerror or str(error)) from error

    def require_writable(self) -> None:
        if self.is_read_only:
            raise self._unwritable("It is read-only, and holds no finished cache of this data")

    def entries(self) -> list[Entry]:
        """Oldest first."""
        found = filter(None, map(Entry.found_at, self.root.glob("*-*")))
        return sorted(found, key=lambda entry: (entry.created, entry.folder))

    def listing(self) -> list[tuple[Entry, bool]]:
        """Each entry, and whether it is in use."""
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
        """Gives those that are in use, and so were kept."""
        if not self.root.exists():
            return []
        if self.is_read_only:
            raise FeedbenchError(f"Cannot remove caches from {self.root}: it is read-only.")
        with self.locked():
            return [entry for entry in entries if not self.discard(entry)]

    def remove_superseded(self, lineage: Lineage, key: str) -> None:
        """Those that are in use stay, for a later run to remove."""
        others = [] if self.is_read_only else [e for e in self.entries() if e.key != key]
        if superseded := list(filter(lineage.supersedes, others)):
            self.clear(superseded)

    def adopt(self, other: "Store") -> None:
        """Moves in the complete entries of a store on the same disk."""
        for entry in other.entries():
            for lineage in Lineage.all_of(entry):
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
    if directory is None:
        return
    if not isinstance(directory, str | os.PathLike) or not Path(directory).expanduser().is_dir():
        raise FeedbenchError(f"directory must be a folder that exists, not {directory!r}.")
