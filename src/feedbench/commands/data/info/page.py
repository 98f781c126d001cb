"""Makes the page that `data info` shows."""

from collections.abc import Iterator, Mapping
from typing import Any

from feedbench.commands.data.info.result import DataResult, Figures
from feedbench.errors import first_few
from feedbench.report import about, charts
from feedbench.report.page import Code, Facts, Page, Section
from feedbench.report.printable import plain
from feedbench.units import plural, size_text

_CLASSES_SHOWN, _CLASSES_DRAWN, _ITEMS_SHOWN = 10, 30, 8
_UNREADABLE_IN_BRIEF, _UNREADABLE_SHOWN = 20, 200


def page(found: DataResult, brief: bool) -> Page:
    largest = sorted(found.by_class, key=lambda each: -each["samples"])[:_CLASSES_DRAWN]
    bars = [charts.Bar(each["name"], each["samples"], f"{each['samples']:,}") for each in largest]
    title = f"The {len(bars)} largest classes" if len(bars) < len(found.by_class) else "Classes"
    verdict = f"{found.path} holds {plural(found.samples, 'sample')} as {found.format}."
    if found.unreadable:
        verdict += f" {len(found.unreadable):,} more cannot be read."
    bad = _unreadable(found, _UNREADABLE_IN_BRIEF if brief else _UNREADABLE_SHOWN)
    next_step = Code(f"Next: {found.next}" if brief else found.next)
    return Page(
        "feedbench data info",
        [] if brief else [verdict],
        [
            Section("The data", [Facts(list(_facts(found)))], is_key=True),
            Section("Classes", [charts.bars(title, bars, "samples")] if bars else []),
            Section("Unreadable", [bad], in_terminal="titled"),
            Section("To compare pipelines on it", [next_step], in_terminal="last"),
        ],
        notes=found.notes,
        about=about.section(None, found.command_line, ["data", "info", found.path]),
        records=[found.record() | {"unreadable": len(found.unreadable)}],
    )


def _unreadable(found: DataResult, most: int) -> Code:
    # A damaged chunk has the same entry for each of its rows.
    lines = [*dict.fromkeys(f"  {each['where']}: {each['cause']}" for each in found.unreadable)]
    if (rest := len(lines) - most) > 0:
        lines[most:] = [f"  and {rest:,} more, which --json FILE lists"]
    return Code("\n".join(map(plain, lines)))


def _facts(found: DataResult) -> Iterator[tuple[str, str]]:
    yield "path", found.path
    yield "format", found.format
    yield "samples", _samples(found)
    yield "classes", _classes(found)
    if found.by_class:
        yield "", _class_names(found.by_class)
    yield from _sizes(found)
    for name, value in found.details.items():
        if name not in (found.array or ()):
            yield name.replace("_", " "), _detail(value)
    yield "checked", _checked(found)


def _samples(found: DataResult) -> str:
    count = plural(found.samples, "sample" if found.kind == "array" else found.kind)
    if found.kind == "token":
        count += " in one run, which a workload cuts into samples"
    if found.unreadable:
        count += f", leaving out {len(found.unreadable):,} that cannot be read"
    return count


def _classes(found: DataResult) -> str:
    if found.classes is None:
        return "none: there are no labels, so every sample gets label 0"
    if not found.by_class:
        owner = "the" if found.kind == "token" else "the transcripts'"
        return f"{found.classes:,}, the size of {owner} alphabet"
    counts = sorted(each["samples"] for each in found.by_class if each["samples"])
    least, most = counts[0], counts[-1]
    balance = plural(most, "sample") if least == most else f"{least:,} to {most:,} samples"
    if empty := found.classes - len(counts):
        return f"{found.classes:,}: {empty:,} with no sample, and {len(counts):,} with {balance}"
    return f"{found.classes:,}, with {balance} each"


def _class_names(by_class: list[Figures]) -> str:
    shown = [f"{each['name']} ({each['samples']:,})" for each in by_class[:_CLASSES_SHOWN]]
    return first_few(shown, _CLASSES_SHOWN, len(by_class))


def _sizes(found: DataResult) -> Iterator[tuple[str, str]]:
    sizes, counts = found.sizes, found.counts
    if array := found.array:
        shape = " x ".join(f"{side:,}" for side in array["shape"])
        values = f", from {array['min']:g} to {array['max']:g}" if array["min"] is not None else ""
        place = "read from disk as needed" if array["on_disk"] else "held in memory"
        yield "array", f"{shape} of {array['dtype']}{values}"
        if array["not_finite"]:
            yield "", f"NaN or infinity is in {plural(array['not_finite'], 'sample')}"
        yield "size", f"{size_text(found.bytes)}, {place}"
    if "bytes" in sizes:
        about = "about " if found.checked < found.listed else ""
        yield "size", f"{about}{size_text(found.bytes)}; each {_range(sizes['bytes'], size_text)}"
    for name, label, unit in (
        ("width", "width", "pixels"),
        ("height", "height", "pixels"),
        ("seconds", "length", "s"),
        ("words", "length", "words"),
        ("characters", "transcripts", "characters"),
    ):
        if name in sizes:
            yield label, _range(sizes[name], _number, f" {unit}")
    for name in ("formats", "modes", "rates"):
        if name in counts:
            kinds = counts[name].items()
            named = ((f"{int(k):,} Hz" if name == "rates" else k, n) for k, n in kinds)
            yield name, ", ".join(f"{kind} ({count:,})" for kind, count in named)
    if needed := counts.get("reference_decoder"):
        readers = " and ".join(f"{count:,} in {reader}" for reader, count in needed.items())
        some = f"the reference decoder is needed for {readers}"
        yield "decoding", some if any(needed.values()) else "none needs the reference decoder"


def _range(figures: Figures, spelled: Any, unit: str = "") -> str:
    least, median, most = (spelled(figures[name]) for name in ("min", "median", "max"))
    return f"{most}{unit}" if least == most else f"{least} to {most}{unit}, median {median}"


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.3g}"


def _detail(value: Any, nested: bool = False) -> str:
    if isinstance(value, Mapping):
        pairs = ", ".join(f"{key} {_detail(each, True)}" for key, each in value.items())
        return f"({pairs})" if nested else pairs
    if isinstance(value, list | tuple):
        shown = [_detail(each, True) for each in value[:_ITEMS_SHOWN]]
        items = first_few(shown, _ITEMS_SHOWN, len(value))
        is_shape = value and all(isinstance(each, int) for each in value)
        return " x ".join(map(str, value)) if is_shape else f"[{items}]" if nested else items
    if value is None or isinstance(value, bool):
        return {None: "none", True: "yes", False: "no"}[value]
    if isinstance(value, int):
        return f"{value:,}"
    return value if isinstance(value, str) and value.strip() else repr(value)


def _checked(found: DataResult) -> str:
    if found.checked == found.listed:
        return f"all {found.listed:,}" + ("" if found.unreadable else "; all can be read")
    outcome = "" if found.unreadable else ", and those can be read"
    return (
        f"{found.checked:,} of {found.listed:,}, evenly spread{outcome}. The sizes are theirs. "
        "--check-all reads the rest."
    )
