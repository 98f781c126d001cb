"""What a rule can say of a run. A rule is a function from a Run to any number of these."""

from dataclasses import dataclass
from pathlib import PurePath
from typing import TypedDict

from feedbench.commands.profile.records.records import Loader, Site
from feedbench.report.finding import Finding

WORTH_REPORTING = 0.05  # of the training loop, for a finding that only costs time


@dataclass(frozen=True)
class NotChecked:
    text: str  # what, and why: "the order of the data, since the run had only one epoch"


@dataclass(frozen=True)
class Note:
    """Worth knowing, and no fault."""

    text: str  # whole sentences


Verdict = Finding | NotChecked | Note


def site_text(site: Site) -> str:
    return f"{PurePath(site[0]).name}:{site[1]}"


class SiteKeys(TypedDict):
    file: str | None
    line: int | None


def site_keys(site: Site | None) -> SiteKeys:
    return {"file": site[0] if site else None, "line": site[1] if site else None}


def loader_text(loader: Loader) -> str:
    return f"the {loader.kind}" + (f" at {site_text(loader.site)}" if loader.site else "")
