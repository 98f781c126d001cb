"""Defines what a rule can say of a run, and the words that all rules share."""

from dataclasses import dataclass
from typing import TypedDict

from feedbench.probe.facts import Site
from feedbench.report.finding import Finding

WORTH_REPORTING = 0.05  # of the training loop, for a finding that only costs time

# A rule's HARM gives some of its codes one of these, plus a little to come before others of the
# same kind. Their findings come first in the report, and the rest follow by the seconds lost.
WRONG_DATA, ENDS_THE_RUN = 200, 100


@dataclass(frozen=True)
class NotChecked:
    text: str  # what, and why: "the order of the data, since the run had only one epoch"


@dataclass(frozen=True)
class Note:
    """Something that is worth knowing, and no fault."""

    text: str  # whole sentences


Verdict = Finding | NotChecked | Note


class SiteKeys(TypedDict):
    file: str | None
    line: int | None


def site_keys(site: Site | None) -> SiteKeys:
    return {"file": site[0] if site else None, "line": site[1] if site else None}
