"""A DataResult is one run of `data info`. Its attributes are the keys of its JSON file."""

from dataclasses import dataclass
from typing import Any

from feedbench.report.result import BaseResult

Figures = dict[str, Any]


@dataclass(kw_only=True)
class DataResult(BaseResult):
    path: str
    format: str
    kind: str  # what a sample is: image, clip, text, array or token
    samples: int  # those listed, less those found unreadable
    classes: int | None  # for transcripts and tokens, the size of the alphabet
    by_class: list[Figures]  # the `name` and `samples` of each class that has a name or a sample
    listed: int
    checked: int  # of those listed; the rest may or may not be readable
    bytes: int  # of the samples; scaled up from those checked, if they are files
    sizes: dict[str, Figures]  # the min, median, mean and max of each measure of those checked
    counts: dict[str, dict[str, int]]  # of those checked, by format, mode, rate or decoder
    array: Figures | None
    details: Figures
    notes: list[str]
    unreadable: list[dict[str, str]]  # `where` and `cause`
    workload: str  # the one that fits
    next: str  # the command that compares pipelines on it
    command: str = "data info"
