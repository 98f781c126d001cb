"""A Lineage is what a cache is made from, apart from the state that those files are in.

An entry is superseded once its own files have changed. One of another split, shard, recipe or
subset is not, however alike the two look.
"""

import json
import os
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from feedbench.cache import states
from feedbench.cache.entry import SOURCES, Entry

_NAME_DIGITS = 16


@dataclass(frozen=True)
class Lineage:
    role: str  # a digest; only entries with the same one are looked at
    paths: Sequence[str] = field(default=(), repr=False)  # absolute; of files or folders
    grows: bool = False  # whether the paths are a listing, to which new files would be added

    @classmethod
    def all_of(cls, entry: Entry) -> list["Lineage"]:
        """Enough of each to tell which other entries are outdated."""
        records = entry.folder.glob(f"{SOURCES}*.json")
        return [cls(record.stem.removeprefix(SOURCES)) for record in records]

    def record_in(self, entry: Entry) -> None:
        """The entry must be held. Without its record it is still served, but never superseded."""
        record = self._record_of(entry)
        if self.paths and not entry.is_read_only and not record.exists():
            found = states.of_paths(self.paths)
            facts = {"paths": list(found), "state": states.digest(found.values())}
            with suppress(OSError):
                partial = record.with_suffix(f".{uuid.uuid4().hex}")
                partial.write_text(json.dumps(facts))
                partial.replace(record)

    def supersedes(self, entry: Entry) -> bool:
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
