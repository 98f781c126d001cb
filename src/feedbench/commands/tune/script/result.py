"""A ScriptTuning is one use of `tune -- COMMAND`. Its attributes are the keys of its JSON file."""

from dataclasses import dataclass
from typing import Any

from feedbench.report.result import BaseResult


@dataclass
class Trial:
    """The turns that one variant took in one stage. What was not measured is None."""

    name: str
    kind: str  # search, ceiling or confirmation
    settings: dict[str, Any]  # those that differ from the script's own
    verdict: str
    turns: int
    steps: int
    step_s: float | None = None
    gain: float | None = None
    interval: list[float] | None = None
    failure: str | None = None


@dataclass
class Choice:
    """The smallest edit with the best gain. If nothing helps, it changes nothing."""

    name: str
    settings: dict[str, Any]
    code: str
    folder: str | None  # in which `code` applies, if it is a patch
    confirmed_by: str | None  # runs or turns
    side_effects: list[str]


@dataclass(kw_only=True, repr=False)
class ScriptTuning(BaseResult):
    created: str
    script: list[str]
    gain: float
    interval: list[float] | None
    ceiling: float | None
    step_s: float | None  # of the script as it is
    choice: Choice
    trials: list[Trial]
    loader: dict[str, Any] | None
    machine: dict[str, Any]
    run: dict[str, Any]
    not_tried: list[str]
    notes: list[str]
    command: str = "tune --"

    def __repr__(self) -> str:
        return f"<feedbench.ScriptTuning with a gain of {self.gain:.2f}>"
