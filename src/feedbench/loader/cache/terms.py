"""What the fetchers are told about the cache, and the two things that they may say in return."""

from typing import NamedTuple

from feedbench.cache.entry import MappedEntry
from feedbench.loader.verdicts import Verdict

OUTDATED = Verdict(True, "The images or their steps have changed, so the next pass looks again.")
DRAWS = Verdict(False, "The dataset draws random numbers, and a cache would keep one draw.")


class Terms(NamedTuple):
    entry: MappedEntry
    expected: int  # records in a complete cache
    random_steps: int | None  # how many of an image's last steps vary; None for whole samples
    of_files: bool  # whether the images are files, and not bytes in memory
    inherited_bytes: int  # that earlier runs wrote. Only those records may be replaced.
    changing: frozenset[str]  # the attributes that the dataset changes by itself
    verdict: Verdict
