"""The workload's images after the part of the recipe that may be cached, in one array."""

from functools import cache

import numpy as np

from feedbench import home
from feedbench.workloads import reference


@cache
def images(work):
    """Forked processes inherit it, and spawned ones read it from a file."""
    file = path(work, "npy")
    if not file.exists():
        decode = cache(lambda photo: reference.apply(work.recipe.before_cache, photo, {}))
        np.save(file, [decode(work.source.sample(row)) for row in range(len(work))])
    return np.load(file)


def path(work, suffix):
    return home.folder("rivals") / f"{work.name}-{len(work)}.{suffix}"
