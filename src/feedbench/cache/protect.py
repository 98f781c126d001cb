"""`cached`: the protection of feedbench's caches, around a user's own dataset."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from feedbench import frameworks
from feedbench.cache import graph_digest, keys
from feedbench.cache.store import Directory, Store
from feedbench.errors import FeedbenchError

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def cached(
    dataset: Any,
    *,
    files: Paths | None = None,
    version: str | None = None,
    directory: Directory = None,
    memory: bool = False,
) -> Any:
    """In place of `dataset.cache(path)`, or with `memory=True` of `dataset.cache()`.

    The disk cache is rebuilt when the dataset's operations or constants change, or `version`, or
    any of `files`: the files and folders that the dataset reads. A dataset that is endless or
    random is refused, and so is one that there is no room for.
    """
    frameworks.TENSORFLOW.require("cached")
    from feedbench.cache import safe, users_dataset

    graph = users_dataset.checked_graph(dataset)
    if memory:
        return safe.in_memory(users_dataset.within_memory(dataset))
    users_dataset.require_repeatable(graph)
    if files is None:
        raise FeedbenchError(
            "Name the files or folders that the dataset reads, as in cached(dataset, "
            "files='clips/'), so that a change to them rebuilds the cache. If none, pass files=[]."
        )
    if version is None and users_dataset.is_opaque(graph):
        raise FeedbenchError(
            "This dataset uses Python code or state in which a change cannot be seen. Pass a name "
            "for what it does, such as version='train-1', and change that whenever it changes."
        )
    named = [files] if isinstance(files, str | os.PathLike) else list(files)
    paths = sorted({str(Path(os.fsdecode(each)).expanduser().absolute()) for each in named})
    caches = Store.at(directory).root
    states = keys.digest(keys.file_states(f for path in paths for f in _files_at(path, caches)))
    fixed = None if users_dataset.has_state(graph) else graph_digest.of_graph(graph)

    def key() -> str:
        # A variable or a table may be set between now and the epoch that fills the cache.
        operations = fixed or graph_digest.of_graph(users_dataset.graph_of(dataset))
        return keys.digest([operations, dataset.element_spec, version, states])

    more = f" and {len(paths) - 1:,} more" if paths[1:] else ""
    about = f"your dataset on {paths[0]}{more}" if paths else "your dataset"
    return safe.on_disk(dataset, key, about, directory, lambda: users_dataset.predict(dataset))


def _files_at(path: str, caches: Path, above: frozenset[Path] = frozenset()) -> Iterator[str]:
    if not Path(path).is_dir():
        yield path
        return
    real = Path(path).resolve()
    if real in above or real == caches.resolve():  # a link back up, or the cache itself
        return
    try:
        names = sorted(str(each) for each in Path(path).iterdir() if each.exists())
    except OSError as error:
        raise FeedbenchError(f"Cannot list {path}: {error.strerror}. Check the path.") from error
    for name in names:
        yield from _files_at(name, caches, above | {real})
