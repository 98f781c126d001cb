"""Makes the Page of `feedbench diff`, and judges `--max-regression`."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from feedbench.commands.compare.result import Result
from feedbench.commands.compare.views import setting
from feedbench.commands.tune.result import Tuning
from feedbench.errors import FeedbenchError, first_few
from feedbench.report.page import Bullets, Page, Section
from feedbench.report.result import BaseResult
from feedbench.report.table import Cell, Column, Table, Tone
from feedbench.results.diff import changes, conditions, timed, work
from feedbench.results.diff.changes import Change
from feedbench.results.gates import percent
from feedbench.units import number, plural

_MOST_NAMED = 4
_TONES: dict[str, Tone] = {"slower": "bad", "unclear": "doubtful", "faster": "good"}


class Diff(NamedTuple):
    page: Page
    has_tripped: bool  # whether --max-regression failed


def of(old: BaseResult, new: BaseResult, max_regression: float | None) -> Diff:
    before, now = timed.of(old), timed.of(new)
    if old.command != new.command:
        raise FeedbenchError(
            f"The old result is from `feedbench {old.command}` and the new one from `feedbench "
            f"{new.command}`, which measure different things. Give two from one command."
        )
    found = changes.between(before, now)
    judged = [change for change in found if not change.latest.is_ceiling]
    unlike = [*conditions.warnings(old, new), *_of_ceilings(found)]
    if other_work := work.differences(old, new):
        unlike.insert(
            0, f"The work differs, so the speeds do not compare: {'; '.join(other_work)}."
        )
    conclusion, tripped = [_summary(judged)], False
    if max_regression is not None:
        gate, tripped = _gate(judged, max_regression, other_work)
        conclusion.append(gate)
    remarks = [*(f"Warning: {each}" for each in unlike), *_notes(found)]
    remarks += conditions.notes(old, new)
    section = Section("Changes", [_table(found, now.unit), Bullets(remarks)], is_key=True)
    return Diff(Page("feedbench diff", conclusion, [section], _caution(old, new)), tripped)


def _table(found: Sequence[Change], unit: str) -> Table:
    def rate(row: timed.TimedRow | None) -> str:
        value = row.rate.value if row and row.rate else None
        return number(value, 1, 0 if value is None or value >= 100 else 2)

    def verdict(change: Change) -> Cell:
        return Cell(change.verdict, "bad" if change.is_broken else _TONES.get(change.verdict, ""))

    figures: list[Column[Change]] = [
        (f"old\n{unit}", lambda change: rate(change.old)),
        (f"new\n{unit}", lambda change: rate(change.new)),
        ("change", lambda change: "-" if change.speed is None else f"{change.speed:+z.1%}"),
        ("noise", lambda change: "-" if change.noise is None else f"±{change.noise:.1%}"),
        ("verdict", verdict),
    ]
    return Table.of(
        found,
        [("", lambda change: change.latest.name)],
        figures,
        gap=2,
        tone=lambda change: "minor" if change.latest.is_ceiling else "",
    )


def _caution(old: BaseResult, new: BaseResult) -> str:
    if not isinstance(old, Result | Tuning) or not isinstance(new, Result | Tuning):
        return ""
    before, now = (setting.banner(each.device, each.machine) for each in (old, new))
    return now if before == now else f"Old: {before} New: {now}"


def _of_ceilings(found: Sequence[Change]) -> Iterator[str]:
    if moved := [c for c in found if c.latest.is_ceiling and c.verdict in ("faster", "slower")]:
        yield (
            f"With no input at all, the step itself changed: {_named(moved)}. So the model or the "
            "machine's load differs, and not only the pipelines."
        )


def _notes(found: Sequence[Change]) -> Iterator[str]:
    for change in found:
        if not change.old or not change.new:
            continue
        said = list(change.others)
        # A wait that hovers at the threshold comes and goes with no change.
        unsure = set() if change.others or change.verdict != "same" else {"input-bound"}
        for word, codes in (
            ("new finding", change.new.findings - change.old.findings - unsure),
            ("no longer found", change.old.findings - change.new.findings - unsure),
        ):
            said += [f"{word}: {', '.join(sorted(codes))}"] if codes and change.new.rate else []
        if said:
            yield f"{change.latest.name}: {'; '.join(said)}."
    judged = (change for change in found if change.noise and not change.latest.is_ceiling)
    sides = (side for change in judged for side in (change.old, change.new))
    if any(side and side.rate and not side.rate.is_repeated for side in sides):
        yield "A figure from a single run hides how much runs vary, so at least 10% is assumed."


def _summary(judged: Sequence[Change]) -> str:
    def having(verdict: str) -> list[Change]:
        return [change for change in judged if change.verdict == verdict]

    groups = {
        "No longer ok": [change for change in judged if change.is_broken],
        "Slower": having("slower"),
        "Faster": having("faster"),
    }
    said = [f"{title}: {_named(those)}." for title, those in groups.items() if those]
    if not said:
        has_any = having("same") or having("unclear")
        said = ["No speed changed beyond the noise." if has_any else "No speed is in both runs."]
    elif same := having("same"):
        said.append(f"The speed of {plural(len(same), 'other')} is the same.")
    if unclear := having("unclear"):
        said.append(f"Too noisy to tell: {_named(unclear)}. Use more repeats, or a quieter host.")
    if alone := sum(not (change.old and change.new) for change in judged):
        said.append(f"Not compared: {plural(alone, 'row')} that only one run has.")
    return " ".join(said)


def _gate(judged: Sequence[Change], limit: float, other_work: Sequence[str]) -> tuple[str, bool]:
    both = [c for c in judged if c.verdict in ("same", "unclear", "faster", "slower")]
    past = [change for change in both if -(change.speed or 0) > limit]
    failing = [c for c in judged if c.is_broken] + [c for c in past if c.verdict == "slower"]
    option = f"--max-regression {percent(limit)}"
    if other_work:
        way_on = "Measure the baseline again, on the same work."
        return f"{option} failed: the work differs ({other_work[0]}). {way_on}", True
    if failing:
        return f"{option} failed: {_named(failing)}.", True
    if not both:
        return f"{option} failed, with nothing to judge. Time the same rows in both runs.", True
    if gone := [change.latest.name for change in judged if change.has_vanished]:
        way_on = "Time the same rows in both runs."
        return f"{option} failed: the new run lacks {first_few(gone, _MOST_NAMED)}. {way_on}", True
    if past:
        return f"{option} passed, but only because noise could explain {_named(past)}.", False
    return f"{option} passed.", False


def _named(those: Sequence[Change]) -> str:
    def one(change: Change) -> str:
        figure = change.verdict if change.is_broken else f"{change.speed:+.1%}"
        return f"{change.latest.name} ({figure})"

    return first_few([one(change) for change in those], _MOST_NAMED)
