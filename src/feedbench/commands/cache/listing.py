"""`cache list` and `cache clear`, for the disk caches and unpacked copies that feedbench wrote."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from feedbench import home
from feedbench.cache.store import Store
from feedbench.data.files import unpacked
from feedbench.errors import first_few, unknown_name
from feedbench.units import plural, size_text


def listed(directory: Path | None) -> Iterator[str]:
    """Yields the lines of `cache list`."""
    store = Store.at(directory)
    listing = store.listing()
    for entry, in_use in listing:
        state = f"{entry.state}{', in use' if in_use else ''}"
        yield f"{entry.folder.name}  {size_text(entry.bytes):>8}  {state}"
        yield f"  {entry.about}; made {entry.created}"
    total = size_text(sum(entry.bytes for entry, _ in listing))
    yield f"{plural(len(listing), 'cache')} and {total} in {store.root}"
    sizes = {copy: copy.bytes for copy in _copies(directory)}
    for copy, size in sizes.items():
        state = "outdated" if copy.is_outdated else "complete"
        yield f"{copy.folder.name}  {size_text(size):>8}  {'in use' if copy.is_held() else state}"
        yield f"  unpacked from {first_few(copy.originals, 1) or 'a file that is not recorded'}"
    if sizes:
        total, folder = size_text(sum(sizes.values())), next(iter(sizes)).folder.parent
        yield f"{_counted(len(sizes))} and {total} in {folder}"


def cleared(directory: Path | None, caches: Sequence[str] | None) -> Iterator[str]:
    """Removes the named caches, or all of them, and yields the lines that say so."""
    store = Store.at(directory)
    entries = {entry.folder.name: entry for entry, _ in store.listing()}
    copies = {copy.folder.name: copy for copy in _copies(directory)}
    chosen = set(caches or [*entries, *copies])
    if unknown := sorted(chosen - {*entries, *copies}):
        raise unknown_name("cache", unknown[0], [*entries, *copies])
    sizes = {entry: entry.bytes for name, entry in entries.items() if name in chosen}
    kept = store.clear(sizes)
    freed = size_text(sum(size for entry, size in sizes.items() if entry not in kept))
    yield f"Removed {plural(len(sizes) - len(kept), 'cache')} and {freed}."
    copied = {copy: copy.bytes for name, copy in copies.items() if name in chosen}
    gone = {copy: size for copy, size in copied.items() if copy.discard()}
    if copied:
        yield f"Removed {_counted(len(gone))} and {size_text(sum(gone.values()))}."
    for folder in [e.folder for e in kept] + [c.folder for c in copied if c not in gone]:
        yield f"Kept {folder.name}: a running process uses it."
    if not caches:  # a killed process leaves the caches that would have ended with it
        home.remove_orphaned_scratch(store.root.parent if directory else home.root() / "scratch")


def _copies(directory: Path | None) -> list[unpacked.Copy]:
    return [] if directory else unpacked.copies()


def _counted(copies: int) -> str:
    return f"{copies:,} unpacked {'copy' if copies == 1 else 'copies'}"
