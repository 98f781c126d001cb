"""Makes the Page of an Inspection: what is there, what the next run will do, and the way on."""

import time
from collections.abc import Iterator
from pathlib import Path

from feedbench.cache.inspection import Component, Inspection
from feedbench.report import about
from feedbench.report.page import Block, Code, Facts, Page, Paragraph, Section
from feedbench.report.printable import quoted
from feedbench.units import plural, size_text


def page(found: Inspection, brief: bool) -> Page:
    blocks: list[Block] = [
        Facts(list(_facts(found))),
        Paragraph(found.problem or ""),
        *_outlook(found),
    ]
    if brief:
        blocks.insert(0, Code(f"{quoted(found.prefix)}: {found.state}"))
    return Page(
        "feedbench cache inspect",
        [] if brief else [f"The cache at {found.prefix} is {found.state}."],
        [Section("The cache", blocks, is_key=True)],
        about=about.section(None, found.command_line, ["cache", "inspect", found.prefix]),
        records=[found.record()],
    )


def _facts(found: Inspection) -> Iterator[tuple[str, str]]:
    if found.state == "absent":
        return
    if found.elements is not None:
        listed = " listed in the index" if found.state == "damaged" else ""
        yield "Elements", f"{found.elements:,}{listed}"
    for number, component in enumerate(found.components):
        yield f"Tensor {number}", _described(component)
    shards = f" in {plural(found.shards, 'shard')}" if found.shards else ""
    yield "On disk", size_text(found.bytes) + shards
    if found.modified is not None:
        yield "Written", _date(found.modified)
    if found.leftovers:
        size = size_text(sum(file.bytes for file in found.leftovers))
        yield "Leftovers", f"{size} in {plural(len(found.leftovers), 'file')}"
    if found.locks:
        first, *others = found.locks
        more = f", and {len(others):,} more for later shards" if others else ""
        yield "Lock", f"{Path(first.path).name}, created {_date(first.created)}{more}"
        yield "Writer", f"{first.writer}: {first.reason}"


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


def _outlook(found: Inspection) -> Iterator[Block]:
    writer = found.locks[0].writer if found.locks else None
    unused = [lock.path for lock in found.locks] + [file.path for file in found.leftovers]
    own = [file.path for file in found.files]
    # Deleting is safe outright only when the writer is known to be dead.
    delete = "Delete" if writer == "dead" else "Once no job uses this path, on any machine, delete"

    if found.state == "absent":
        then = "" if found.problem else " The next run that names this path will write one."
        yield Paragraph(
            f"There is no cache here.{then} A cache appears only when a pass reaches the end of "
            "the dataset; a pass cut short, as by cache().take(n), leaves nothing."
        )
    elif found.state == "complete":
        served = "serves these elements" if found.elements else "serves no elements at all"
        yield Paragraph(
            f"TensorFlow {served} to any dataset that names this path, and runs nothing before the "
            "cache, even if the data or the code has changed. To start afresh, name another path "
            f"or delete {Path(own[0]).name}."
        )
        if writer == "alive":
            yield Paragraph(
                "A writer is also at work here, and will replace the cache if it finishes."
            )
        elif unused:
            yield from _removal(f"{delete} what the cache does not need:", unused)
    elif writer == "alive" or not (own or unused):
        yield Paragraph(
            "The cache is being written, and cannot be read until the writer reaches the end of "
            "its dataset. Wait for that, or give other runs a path of their own: a second run here "
            "fails with AlreadyExistsError, and can delete this writer's files as it ends. If the "
            "cache grows epoch after epoch, its dataset has no end: put cache() before repeat()."
        )
    elif found.state == "damaged":
        yield from _removal(
            "The next run will fail when it reaches the damage: TensorFlow never rebuilds a cache "
            f"that has an index. {delete} these files, and it will write a new one:",
            own + unused,
        )
    else:
        yield from _unfinished_outlook(unused, delete)


def _unfinished_outlook(paths: list[str], delete: str) -> Iterator[Block]:
    if any(path.endswith(("_0.lockfile", "_0.index")) for path in paths):
        outcome = "A new run will fail with AlreadyExistsError."
    else:
        outcome = "A new run will start the cache again, and make no use of what is here."
    yield from _removal(f"{outcome} {delete} these files:", paths)
    if any(path.endswith(".index") for path in paths):
        yield Paragraph(
            "To resume from the iterator's last checkpoint instead, keep each shard that has an "
            "index, with its data and its lock, and delete only the rest."
        )


def _removal(advice: str, paths: list[str]) -> Iterator[Block]:
    """Yields advice and its command, which changes folder so that a long path is spelled once."""
    names = "".join(f" \\\n    {quoted(Path(path).name)}" for path in paths)
    folder = quoted(str(Path(paths[0]).parent))
    yield Paragraph(advice)
    yield Code(f"  (cd {folder} && rm --{names})")


def _date(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))
