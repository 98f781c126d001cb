"""Names the lines of code in which samples of a stack fell."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from feedbench.commands.profile.records.processes import Place, seconds_of
from feedbench.probe.facts import Site, site_text
from feedbench.probe.facts.ways import ON_ITS_THREADS

_WORTH_NAMING = 0.15


@dataclass(frozen=True)
class Blame:
    """Where some time went. All of it is empty if no sample of a stack says."""

    text: str = ""  # "thumbnail at train.py:16 (93%), which calls PIL.Image.open (60%)"
    site: Site | None = None
    modules: frozenset[str] = frozenset()  # of the library functions that took most of the time
    line_text: str = ""  # "thumbnail at train.py:16 (93%)", unless even that line takes little

    def clause(self, start: str = "; the time goes to") -> str:
        return f"{start} {self.text}" if self.text else ""


def of(places: Sequence[Place]) -> Blame:
    """Returns the costliest line, and the next if it matters."""
    total = seconds_of(places)
    lines = _grouped([each for each in places if each.file or each.call], _line)
    if not lines or not total:
        return Blame()
    named = [lines[0], *(each for each in lines[1:2] if seconds_of(each) >= _WORTH_NAMING * total)]
    costly = [each for each in _grouped(places, _call) if seconds_of(each) >= _WORTH_NAMING * total]
    functions = {name for group in costly for each in group for name in (each.call, each.innermost)}
    return Blame(
        ", then ".join(_text(each, total) for each in named),
        lines[0][0].site,
        frozenset(filter(None, functions)),
        _line_text(lines[0], total) if seconds_of(lines[0]) >= _WORTH_NAMING * total else "",
    )


def _line_text(line: list[Place], total: float) -> str:
    first = line[0]
    if not first.site:
        return _call_text(line, total)
    where = site_text(first.site)
    if first.function and first.function != "<module>":
        where = f"{first.function} at {where}"
    return f"{where} ({seconds_of(line) / total:.0%})"


def _text(line: list[Place], total: float) -> str:
    calls = [each for each in _grouped(line, _call) if each[0].call and each[0].file]
    calls = [each for each in calls if seconds_of(each) >= _WORTH_NAMING * seconds_of(line)][:2]
    names = [_call_text(each, total) for each in calls]
    return _line_text(line, total) + (f", which calls {' and '.join(names)}" if names else "")


def _call_text(group: list[Place], total: float) -> str:
    """Names a call, with the innermost function if that is another library's and the main cost.
    Each name has its own share of the `total`.
    """
    inner = _grouped(group, lambda each: each.innermost)[0]
    call, name = str(group[0].call), inner[0].innermost
    is_news = name and name != ON_ITS_THREADS and name.partition(".")[0] != call.partition(".")[0]
    share = f"{seconds_of(group) / total:.0%}"
    if is_news and seconds_of(inner) > seconds_of(group) / 2:
        inside = f"{seconds_of(inner) / total:.0%}"
        share += f", in {name}" if inside == share else f", with {inside} in {name}"
    return f"{call} ({share})"


def _line(place: Place) -> Hashable:
    return (place.file, place.line) if place.file else place.call


def _call(place: Place) -> Hashable:
    return place.call


def _grouped(places: Sequence[Place], key: Callable[[Place], Hashable]) -> list[list[Place]]:
    groups = defaultdict(list)
    for place in places:
        groups[key(place)].append(place)
    return sorted(groups.values(), key=seconds_of, reverse=True)
