"""An Inspection in words: what is there, what the next run will do, and the way on."""

import os
import shlex
import time
from collections.abc import Iterator
from pathlib import Path

from feedbench.cache.inspection import Component, Inspection
from feedbench.units import plural, size_text
from feedbench.wrapping import stdout_width, wrapped


def as_text(found: Inspection) -> str:
    facts = "\n".join([f"{quoted(found.prefix)}: {found.state}", *_facts(found)])
    text = "\n\n".join(part for part in (facts, _wrap(found.problem), *_outlook(found)) if part)
    return text.encode(errors="backslashreplace").decode()  # a name need not be UTF-8


def _facts(found: Inspection) -> Iterator[str]:
    def fact(label: str, value: str) -> str:
        return _wrap(value, first=f"  {label:<12}")

    if found.state == "absent":
        return
    if found.elements is not None:
        listed = " listed in the index" if found.state == "damaged" else ""
        yield fact("Elements", f"{found.elements:,}{listed}")
    for number, component in enumerate(found.components):
        yield fact(f"Tensor {number}", _described(component))
    shards = f" in {plural(found.shards, 'shard')}" if found.shards else ""
    yield fact("On disk", size_text(found.bytes) + shards)
    if found.modified is not None:
        yield fact("Written", _date(found.modified))
    if found.leftovers:
        size = size_text(sum(file.bytes for file in found.leftovers))
        yield fact("Leftovers", f"{size} in {plural(len(found.leftovers), 'file')}")
    if found.locks:
        first, *others = found.locks
        more = f", and {len(others):,} more for later shards" if others else ""
        yield fact("Lock", f"{Path(first.path).name}, created {_date(first.created)}{more}")
        yield fact("Writer", f"{first.writer}: {first.reason}")


def _described(component: Component) -> str:
    smallest, largest = (
        str(shape) if shape else "scalar"
        for shape in (component.smallest_shape, component.largest_shape)
    )
    shape = smallest if smallest == largest else f"{smallest} to {largest}"
    described = f"{component.dtype} {shape}, {size_text(component.bytes)}"
    if component.dtype == "variant":
        return f"{described} (a packed value, such as a ragged or sparse tensor)"
    return described


def _outlook(found: Inspection) -> Iterator[str]:
    writer = found.locks[0].writer if found.locks else None
    unused = [lock.path for lock in found.locks] + [file.path for file in found.leftovers]
    own = [file.path for file in found.files]
    # Deleting is safe outright only when the writer is known to be dead.
    delete = "Delete" if writer == "dead" else "Once no job uses this path, on any machine, delete"

    if found.state == "absent":
        then = "" if found.problem else " The next run that names this path will write one."
        yield _wrap(
            f"There is no cache here.{then} A cache appears only when a pass reaches the end of "
            "the dataset; a pass cut short, as by cache().take(n), leaves nothing."
        )
    elif found.state == "complete":
        served = "serves these elements" if found.elements else "serves no elements at all"
        yield _wrap(
            f"TensorFlow {served} to any dataset that names this path, and runs nothing before the "
            "cache, even if the data or the code has changed. To start afresh, name another path "
            f"or delete {Path(own[0]).name}."
        )
        if writer == "alive":
            yield _wrap("A writer is also at work here, and will replace the cache if it finishes.")
        elif unused:
            yield _removal(f"{delete} what the cache does not need:", unused)
    elif writer == "alive" or not (own or unused):
        yield _wrap(
            "The cache is being written, and cannot be read until the writer reaches the end of "
            "its dataset. Wait for that, or give other runs a path of their own: a second run here "
            "fails with AlreadyExistsError, and can delete this writer's files as it ends. If the "
            "cache grows epoch after epoch, its dataset has no end: put cache() before repeat()."
        )
    elif found.state == "damaged":
        yield _removal(
            "The next run will fail when it reaches the damage: TensorFlow never rebuilds a cache "
            f"that has an index. {delete} these files, and it will write a new one:",
            own + unused,
        )
    else:
        yield from _unfinished_outlook(unused, delete)


def _unfinished_outlook(paths: list[str], delete: str) -> Iterator[str]:
    if any(path.endswith(("_0.lockfile", "_0.index")) for path in paths):
        outcome = "A new run will fail with AlreadyExistsError."
    else:
        outcome = "A new run will start the cache again, and make no use of what is here."
    yield _removal(f"{outcome} {delete} these files:", paths)
    if any(path.endswith(".index") for path in paths):
        yield _wrap(
            "To resume from the iterator's last checkpoint instead, keep each shard that has an "
            "index, with its data and its lock, and delete only the rest."
        )


def _removal(advice: str, paths: list[str]) -> str:
    """The command changes folder in a subshell, so that long paths are spelled only once."""
    names = "".join(f" \\\n    {quoted(Path(path).name)}" for path in paths)
    folder = quoted(str(Path(paths[0]).parent))
    return f"{_wrap(advice)}\n\n  (cd {folder} && rm --{names})"


def quoted(path: str) -> str:
    if path.isprintable():
        return shlex.quote(path)
    spelled = (
        chr(byte) if 32 <= byte < 127 and byte not in b"'\\" else f"\\{byte:03o}"
        for byte in os.fsencode(path)
    )
    return f"$'{''.join(spelled)}'"


def _date(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


def _wrap(text: str | None, first: str = "") -> str:
    return wrapped(text or "", stdout_width(), first, " " * len(first))
