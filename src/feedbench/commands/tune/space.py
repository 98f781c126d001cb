"""A Setting is one way to run a pipeline or a loader. Settings sort from cheapest to dearest."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

PREFETCHES = (1, 2, 4, 8)
USUAL_PREFETCH = 2


@dataclass(frozen=True, order=True)
class Setting:
    cache: int  # 0 for the builder that was named, then each cached one
    parallel: int  # workers or threads, for each replica
    lasting: bool  # a DataLoader's persistent_workers
    prefetch: int
    depth: int = field(compare=False)  # the most batches held ready
    builder: str = field(compare=False)
    keywords: Mapping[str, Any] = field(compare=False)

    @property
    def lane(self) -> tuple[int, int]:
        """Settings in one lane make batches equally fast, and differ in the pauses they hide."""
        return self.cache, self.parallel

    @property
    def label(self) -> str:
        return ":".join(
            [self.builder, *(f"{name}={value}" for name, value in self.keywords.items())]
        )


def parallel_counts(least: int, cores: int, usual: int) -> list[int]:
    """1, 2, 3, 4, 6, 8, 12 and so on, to twice a replica's cores, since a reader may wait."""
    most = max(4, 2 * cores, usual)
    rungs = {base << shift for base in (1, 3) for shift in range(most.bit_length())}
    return sorted(count for count in {least, cores, usual, most, *rungs} if least <= count <= most)
