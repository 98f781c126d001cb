"""The checks that a pipeline delivers the reference's data. Each gives Problems."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Problem:
    text: str
    code: str | None = None  # the finding that it amounts to, if any
