"""The Page of a Diff, for the terminal or for a pull request."""

from feedbench.report.page import Bullets, Page, Section
from feedbench.report.table import Cell, Column, Table, Tone
from feedbench.results.diff.changes import Change
from feedbench.results.diff.timed import TimedRow
from feedbench.results.diff.verdict import Diff
from feedbench.units import number

_TONES: dict[str, Tone] = {"slower": "bad", "unclear": "doubtful", "faster": "good"}


def page(diff: Diff) -> Page:
    figures: list[Column[Change]] = [
        (f"old\n{diff.unit}", lambda change: _rate(change.old)),
        (f"new\n{diff.unit}", lambda change: _rate(change.new)),
        ("change", lambda change: "-" if change.speed is None else f"{change.speed:+z.1%}"),
        ("noise", lambda change: "-" if change.noise is None else f"±{change.noise:.1%}"),
        ("verdict", _verdict),
    ]
    table = Table.of(
        diff.changes,
        [("", lambda change: change.latest.name)],
        figures,
        gap=2,
        tone=lambda change: "minor" if change.latest.is_ceiling else "",
    )
    remarks = Bullets([*(f"Warning: {each}" for each in diff.warnings), *diff.notes])
    changes = Section("Changes", [table, remarks], is_key=True)
    return Page("feedbench diff", diff.conclusion, [changes], diff.caution)


def _verdict(change: Change) -> Cell:
    return Cell(change.verdict, "bad" if change.is_broken else _TONES.get(change.verdict, ""))


def _rate(latest: TimedRow | None) -> str:
    rate = latest.rate.value if latest and latest.rate else None
    return number(rate, 1, 0 if rate is None or rate >= 100 else 2)
