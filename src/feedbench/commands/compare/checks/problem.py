"""A Problem is one way in which a pipeline's data differs from the reference's."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Problem:
    text: str
    code: str | None = None  # the finding that it amounts to, if any
