"""What decides the samples that a user's own code makes, and so belongs in their cache's key."""

import uuid
import warnings
from collections.abc import Callable, Iterable
from typing import NamedTuple

from feedbench.cache import states
from feedbench.data.reach import Reach
from feedbench.errors import FeedbenchError

TRIED = 8  # samples that are made afresh for each key


class Evidence(NamedTuple):
    digest: str
    samples: str  # what `fresh_samples` gave, which is in it
    paths: list[str]  # the files and folders whose states are in it
    gap: str | None  # what could not be seen; the digest is then like no other


def gathered(reach: Reach, paths: Iterable[str], fresh_samples: Callable[[], str]) -> Evidence:
    """`paths` are known to be read. `fresh_samples` runs the code, and gives a digest.

    With those samples in the key, a change that cannot be seen still gets a cache of its own.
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
    gap = reach.hidden
    seen = uuid.uuid4().hex if gap else reach.digest()
    return Evidence(states.digest([samples, seen, *read.values()]), samples, list(read), gap)


def changed_since_built(what: str) -> FeedbenchError:
    return FeedbenchError(
        f"{what} since this pipeline was built, so its cache would pass for one of other data. "
        "Build it again after the change."
    )


def no_check() -> None:
    """For data that cannot change between the making of its key and the filling of its cache."""


def warn_not_kept(gap: str) -> None:
    warnings.warn(
        f"This cache is not kept for later runs, since a change could go unseen: {gap}.",
        RuntimeWarning,
        stacklevel=1,
    )
