"""The checks that a pipeline delivers the reference's data. Each gives Problems."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Problem:
    """One way in which a pipeline's data differs from the reference's."""

    text: str
    code: str | None = None  # the finding that it amounts to, if any
