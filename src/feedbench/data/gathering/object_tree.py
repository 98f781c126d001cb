"""Shows the objects under a prefix as folders, so that the disk's reader can walk them.

That reader has many rules for splits, wrappers and masks, and they all go by names alone.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator
from concurrent.futures import Executor, Future
from pathlib import Path
from typing import NamedTuple

import numpy as np

from feedbench.data import limits
from feedbench.data.files import listing
from feedbench.data.gathering.shards import is_image, may_be_data
from feedbench.data.source import Array
from feedbench.data.storage import in_flight, objects
from feedbench.data.storage.objects import Prefix
from feedbench.data.storage.remote import NotInPlace

_LIST = re.compile(r"_.*\.([ct]sv|txt|json)")  # as _classes.csv is, though _SUCCESS is a marker


class _Folder(NamedTuple):
    """Holds what a Prefix does in a fraction of the memory. Its texts are joined by NULs."""

    folders: list[str]
    names: str
    versions: str
    sizes: Array
    images: int
    others: list[str]  # that may be data

    @classmethod
    def of(cls, prefix: Prefix) -> "_Folder":
        return cls(
            sorted(prefix.folders),
            "\0".join(file.name for file in prefix.files),
            "\0".join(file.version for file in prefix.files),
            np.array([file.size for file in prefix.files], np.int64),
            sum(map(is_image, prefix.files)),
            [file.name for file in prefix.files if may_be_data(file) or _LIST.fullmatch(file.name)],
        )


class Tree:
    """Lists each folder under `path` once, a little before it is asked for."""

    def __init__(self, top: Prefix, pool: Executor) -> None:
        self.path = listing.stored_folder(top.url, self._entries)
        self._url, self._pool = top.url, pool
        self.seen: dict[Path, _Folder] = {}  # those that were asked for
        self.images = 0  # in them
        self._listed: dict[Path, Future[_Folder]] = {self.path: pool.submit(_Folder.of, top)}

    def as_urls(self, text: str) -> str:
        return text.replace(str(self.path), self._url)

    def objects_in(self, folder: str) -> dict[str, tuple[str, int]]:
        """Returns the version and the size of each object in a folder that was seen."""
        listed = self.seen[Path(folder)]
        about = zip(listed.versions.split("\0"), listed.sizes.tolist(), strict=True)
        return dict(zip(listed.names.split("\0"), about, strict=True))

    def _entries(self, folder: Path) -> Iterator[tuple[str, bool]]:
        if folder not in self.seen:
            if above := self.seen.get(folder.parent):
                at = bisect_left(above.folders, folder.name)
                self._begin(folder.parent, above.folders[at : at + in_flight.IN_FLIGHT])
            self.seen[folder] = self._listed[folder].result()
            self.images += self.seen[folder].images
        if self.images > limits.OBJECTS:
            raise NotInPlace(
                f"{self._url} has over {limits.OBJECTS:,} images, the limit for separate objects. "
                "Name a part of it, or pack them into shards."
            )
        yield from ((name, True) for name in self.seen[folder].folders)
        yield from ((name, False) for name in self.seen[folder].names.split("\0") if name)

    def _begin(self, above: Path, names: list[str]) -> None:
        for name in names:
            if (folder := above / name) not in self._listed:
                self._listed[folder] = self._pool.submit(self._list, folder)

    def _list(self, folder: Path) -> _Folder:
        listed = _Folder.of(objects.under(self.as_urls(str(folder))))
        self._begin(folder, listed.folders[:2])  # or each CLASS/images/ would wait for the last
        return listed
