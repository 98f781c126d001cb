"""`cached`: the protection of feedbench's caches, around a user's own dataset."""

import os
import re
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from feedbench import frameworks
from feedbench.cache import graph_digest, states, users_code
from feedbench.cache.lineage import Lineage
from feedbench.cache.store import Directory, require_directory
from feedbench.data.reach import Reach
from feedbench.errors import FeedbenchError

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
_READER = re.compile(r"ReadFile|MatchingFiles.*|.*(TextLine|Record|CSV)Dataset.*")
_MOST_MANIFESTS = 64  # more files than this are the samples themselves
_UNSEEN_FILES = "the dataset reads files that are not among `files`. Name their folder there"


def cached(
    dataset: Any,
    *,
    files: Paths | None = None,
    version: str | None = None,
    directory: Directory = None,
    memory: bool = False,
) -> Any:
    """In place of `dataset.cache(path)`, or with `memory=True` of `dataset.cache()`.

    The disk cache is rebuilt when the dataset's operations, constants or Python code change, or
    `version`, or any of `files`: the files and folders that the dataset reads. A dataset that is
    endless or random is refused, and so is one that there is no room for.
    """
    frameworks.TENSORFLOW.require("cached")
    from feedbench.cache import safe, users_dataset, users_python

    graph = users_dataset.checked_graph(dataset)
    functions = users_python.functions_in(graph)
    trial = users_python.Trial(dataset, graph, functions)
    if memory:
        if functions:
            trial.first_elements()
            trial.rehearse()
        predicted = users_dataset.predict(dataset)
        return safe.in_memory(users_dataset.within_memory(trial.elements(), predicted))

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
    evidence = _evidence(graph, reach, {*given, *named}, given, trial.first_elements)
    if evidence.gap:
        users_code.warn_not_kept(evidence.gap)
    fixed = None if users_dataset.has_state(graph) else graph_digest.of_graph(graph)

    def key() -> str:
        # A variable or a table may be set between now and the epoch that fills the cache.
        operations = fixed or graph_digest.of_graph(users_dataset.graph_of(dataset))
        return states.digest([operations, dataset.element_spec, version, evidence.digest])

    def before_filling() -> float:
        trial.rehearse()
        return users_dataset.predict(dataset)

    def require_same_files() -> None:
        if Path.cwd() != here and states.named_by(texts) != named:
            raise users_code.changed_since_built("The working directory has changed")

    more = f" and {len(given) - 1:,} more" if given[1:] else ""
    about = f"your dataset on {given[0]}{more}" if given else "your dataset"
    lineage = Lineage(states.digest(["cached", dataset.element_spec]), evidence.paths)
    kept = None if evidence.gap else lineage
    return safe.on_disk(
        trial.elements(), key, about, directory, before_filling, kept, require_same_files
    )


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


def _evidence(
    graph: Any, reach: Reach, named: set[str], given: list[str], first_elements: Callable[[], str]
) -> users_code.Evidence:
    from feedbench.cache import users_dataset, users_python

    paths, has_python = set(given), any(map(users_dataset.calls_python, users_dataset.nodes(graph)))
    readers = [node.op for node in users_dataset.nodes(graph) if _READER.fullmatch(node.op)]
    if (has_python or readers[1:] or "ReadFile" in readers) and len(named) <= _MOST_MANIFESTS:
        paths |= users_python.listed_in(named)
    evidence = users_code.gathered(reach, paths, first_elements)
    # One file among those that are read whole may be only the list of the rest.
    too_few = len(evidence.paths) < (2 if "ReadFile" in readers else bool(readers))
    if too_few and not any(map(os.path.isdir, evidence.paths)):
        return evidence._replace(digest=uuid.uuid4().hex, gap=_UNSEEN_FILES)
    return evidence
