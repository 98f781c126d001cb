"""Makes a cache's key, which is a digest of everything that decides what the cache holds."""

import uuid
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from feedbench.cache.store import Lineage
from feedbench.data import states
from feedbench.data.found import BadSample
from feedbench.data.own import OwnSource
from feedbench.data.reach import Reach
from feedbench.data.rows import RowSource, fingerprint_of
from feedbench.data.source import Array
from feedbench.data.states import digest
from feedbench.errors import FeedbenchError
from feedbench.workloads import recipe
from feedbench.workloads.workload import Workload

TRIED = 8  # samples that are made afresh for each key
# Raise it when a lowering or the cached elements change, so that old samples are not served.
_CONTENTS_VERSION = 1
_AMOUNTS = ("shape", "files", "shards")  # the details that change as data is added


def _no_check() -> None:
    """Does nothing, for data that cannot change between the making of a key and the fill."""


class CacheIdentity(NamedTuple):
    key: str
    lineage: Lineage | None  # None for a cache that no other run could tell to be its own
    require_unchanged: Callable[[], None] = _no_check  # called before a pass that fills it


def identity(work: Workload, shard: Array, layout: object, part: object) -> CacheIdentity:
    """Returns the key and the lineage of a cache of the samples in `shard`.

    `layout` is whatever else decides how the shard is cut into elements. `part` tells this cache
    from the workload's others, whatever the data holds.
    """
    source, operations = work.source, work.recipe.before_cache
    fixed = [repr((_CONTENTS_VERSION, operations, layout)), shard.astype("<i8").tobytes()]
    if not isinstance(source, OwnSource):
        return CacheIdentity(digest([*fixed, *source.fingerprint(shard)]), _lineage(work, part))
    reach = Reach(source.samples.unused(), source.load and source.load.unused())
    code = code_state(reach, [], partial(_fresh, source.for_a_cache(suspect=True)))
    check = partial(_require_unchanged, source, code.samples)
    key = digest([*fixed, *source.fingerprint(shard), code.digest])
    loaded = recipe.find(recipe.Loaded, operations)
    is_versioned = loaded and loaded.definition.startswith(recipe.VERSIONED)
    if is_versioned and code.unseen:
        warn_not_kept(code.unseen)
    lineage = Lineage(digest([work.name, part]), code.paths, grows=True)
    return CacheIdentity(key, lineage if is_versioned and not code.unseen else None, check)


class CodeState(NamedTuple):
    """What decides the samples that a user's own code makes, and so belongs in their key."""

    digest: str
    samples: str  # what `fresh_samples` gave, which is in it
    paths: list[str]  # the files and folders whose states are in it
    unseen: str | None  # what could not be seen; the digest is then like no other


def code_state(reach: Reach, paths: Iterable[str], fresh_samples: Callable[[], str]) -> CodeState:
    """Returns the state of a user's code: what it refers to, the files it reads, and its output.

    `paths` are known to be read. `fresh_samples` runs the code and returns a digest, so that a
    change that cannot be seen still gets a cache of its own.
    """
    states.flush(reach.mapped)
    known = {*paths, *reach.mapped}
    read, doubtful = states.of_paths(known), states.named_by(reach.texts) - known
    while True:
        before, samples = states.of_paths(doubtful), fresh_samples()
        # What the code has just written to is its log. The rest of that folder may be its data.
        written = {path for path, state in states.of_paths(before).items() if state != before[path]}
        read |= {path: state for path, state in before.items() if path not in written}
        if not (doubtful := states.inside(written)):
            break
    unseen = reach.hidden
    seen = uuid.uuid4().hex if unseen else reach.digest()
    return CodeState(digest([samples, seen, *read.values()]), samples, list(read), unseen)


def changed_since_built(what: str) -> FeedbenchError:
    return FeedbenchError(
        f"{what} since this pipeline was built, so its cache would pass for one of other data. "
        "Build it again after the change."
    )


def warn_not_kept(unseen: str) -> None:
    warnings.warn(
        f"This cache is not kept for later runs, since a change could go unseen: {unseen}.",
        RuntimeWarning,
        stacklevel=1,
    )


def _lineage(work: Workload, part: object) -> Lineage:
    source, operations = work.source, work.recipe.before_cache
    # Not the operations themselves, since a vocabulary changes with the data.
    role = [part, source.origin, [type(each).__name__ for each in operations]]
    if not isinstance(source, RowSource):
        return Lineage(digest(role), source.files(), grows=True)
    # An array's key outlives a touch of its file, so only the same choice from it may replace it.
    chosen = [each for each in source.found.details.items() if each[0] not in _AMOUNTS]
    role += [source.array.shape[1:], chosen, source.found.notes]
    role += [each.length for each in operations if isinstance(each, recipe.Tokenize)]
    origin = Path(source.origin).absolute()
    return Lineage(digest(role), source.files() or ([str(origin)] if origin.exists() else []))


def _require_unchanged(source: OwnSource, samples: str) -> None:
    if _fresh(source) != samples:
        raise changed_since_built("The samples load differently")


def _fresh(source: OwnSource) -> str:
    """Returns a digest of a few samples from all through the source, as they load now."""
    rows = np.unique(np.linspace(0, len(source) - 1, TRIED).astype(int)).tolist()

    def loaded(row: int) -> str:
        try:
            return digest(fingerprint_of(source.sample(row)))
        except BadSample:  # it is named when a batch needs it
            return ""

    return digest(map(loaded, rows))
