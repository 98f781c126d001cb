"""`feedbench.cached` gives a user's own tf.data dataset the checks of feedbench's caches."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from feedbench import frameworks
from feedbench.cache import keys
from feedbench.cache.store import Directory, Lineage, require_directory
from feedbench.data import states
from feedbench.data.reach import Reach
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
    """Caches a dataset as `dataset.cache(path)` does, or with `memory=True` `dataset.cache()`.

    The disk cache is rebuilt when the dataset's operations, constants or Python code change, or
    `version`, or any of `files`: the files and folders that the dataset reads. A dataset that is
    endless or random is refused, and so is one that there is no room for.
    """
    frameworks.TENSORFLOW.require("cached")
    from feedbench.cache import tf_cache, users_dataset, users_python

    graph = users_dataset.checked_graph(dataset)
    functions = users_python.functions_in(graph)
    check = users_python.RepeatCheck(dataset, graph, functions)
    if memory:
        if functions:
            check.first_elements()
            check.rehearse()
        predicted = users_dataset.predict(dataset)
        return tf_cache.in_memory(users_dataset.within_memory(check.elements(), predicted))

    users_dataset.require_repeatable(graph)
    require_directory(directory)
    given = _checked_paths(files)
    if version is None and users_dataset.is_opaque(graph):
        raise FeedbenchError(
            "This dataset uses Python code or state in which a change cannot be seen. Pass a name "
            "for what it does, such as version='train-1', and change that whenever it changes."
        )
    reach = Reach(*functions)
    reach.texts |= users_python.texts_in(graph)
    texts, here, named = set(reach.texts), Path.cwd(), states.named_by(reach.texts)
    code = users_python.code_state(graph, reach, {*given, *named}, given, check.first_elements)
    if code.unseen:
        keys.warn_not_kept(code.unseen)
    fixed = None if users_dataset.has_state(graph) else users_dataset.graph_digest(graph)

    def key() -> str:
        # A variable or a table may be set between now and the epoch that fills the cache.
        operations = fixed or users_dataset.graph_digest(users_dataset.graph_of(dataset))
        return states.digest([operations, dataset.element_spec, version, code.digest])

    def before_filling() -> float:
        check.rehearse()
        return users_dataset.predict(dataset)

    def require_same_files() -> None:
        if Path.cwd() != here and states.named_by(texts) != named:
            raise keys.changed_since_built("The working directory has changed")

    more = f" and {len(given) - 1:,} more" if given[1:] else ""
    about = f"your dataset on {given[0]}{more}" if given else "your dataset"
    lineage = Lineage(states.digest(["cached", dataset.element_spec]), code.paths)
    kept = None if code.unseen else lineage
    cache = tf_cache.DiskCache(key, about, directory, kept, require_same_files)
    return cache.of(check.elements(), before_filling)


def _checked_paths(files: Paths | None) -> list[str]:
    if files is None:
        raise FeedbenchError(
            "Name the files or folders that the dataset reads, as in cached(dataset, "
            "files='clips/'), so that a change to them rebuilds the cache. If none, pass files=[]."
        )
    named = [files] if isinstance(files, str | os.PathLike) else list(files)
    paths = sorted({str(Path(os.fsdecode(each)).expanduser().absolute()) for each in named})
    for path in paths:
        states.stat(path)
    return paths
