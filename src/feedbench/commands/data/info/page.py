"""A Summary as text. Names come from the user's files, so nothing is read as markup."""

from collections.abc import Iterator, Mapping
from typing import Any

from feedbench.commands.data.info.summary import Figures, Summary
from feedbench.errors import first_few
from feedbench.report.printable import plain
from feedbench.report.terminal import WIDTH
from feedbench.units import plural, size_text
from feedbench.wrapping import wrapped

_CLASSES_SHOWN, _UNREADABLE_SHOWN, _ITEMS_SHOWN = 10, 20, 8
_LONGEST_LABEL = 20
_NOUNS = {"array": "sample"}


def text(summary: Summary, next_step: str, width: int = WIDTH) -> str:
    rows = [(plain(label), plain(value)) for label, value in facts(summary)]
    indent = min(_LONGEST_LABEL, max(len(label) for label, _ in rows)) + 2
    parts = [
        [_wrapped(f"{label:<{indent - 2}}  ", value, indent, width) for label, value in rows],
        [_wrapped("- ", plain(note), 2, width) for note in summary.notes],
        [plain(line) for line in _unreadable(summary)],  # unwrapped, so that paths can be copied
        [plain(next_step)],
    ]
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def _wrapped(start: str, value: str, indent: int, width: int) -> str:
    # A count stays on the line of the name before it.
    lines = wrapped(value.replace(" (", "\0("), width, start, " " * indent)
    return lines.replace("\0", " ") or start.rstrip()


def facts(summary: Summary) -> Iterator[tuple[str, str]]:
    yield "path", summary.path
    yield "format", summary.format
    yield "samples", _samples(summary)
    yield "classes", _classes(summary)
    if summary.by_class:
        yield "", _class_names(summary.by_class)
    yield from _sizes(summary)
    for name, value in summary.details.items():
        if name not in (summary.array or ()):
            yield name.replace("_", " "), _detail(value)
    yield "checked", _checked(summary)


def _samples(summary: Summary) -> str:
    count = plural(summary.samples, _NOUNS.get(summary.kind, summary.kind))
    if summary.kind == "token":
        count += " in one run, which a workload cuts into samples"
    if summary.unreadable:
        count += f", leaving out {len(summary.unreadable):,} that cannot be read"
    return count


def _classes(summary: Summary) -> str:
    if summary.classes is None:
        return "none: there are no labels, so every sample gets label 0"
    if summary.kind in ("token", "clip"):
        owner = "the" if summary.kind == "token" else "the transcripts'"
        return f"{summary.classes:,}, the size of {owner} alphabet"
    counts = sorted(each["samples"] for each in summary.by_class if each["samples"])
    least, most = counts[0], counts[-1]
    balance = plural(most, "sample") if least == most else f"{least:,} to {most:,} samples"
    if empty := summary.classes - len(counts):
        return f"{summary.classes:,}: {empty:,} with no sample, and {len(counts):,} with {balance}"
    return f"{summary.classes:,}, with {balance} each"


def _class_names(by_class: list[Figures]) -> str:
    shown = [f"{each['name']} ({each['samples']:,})" for each in by_class[:_CLASSES_SHOWN]]
    return first_few(shown, _CLASSES_SHOWN, len(by_class))


def _sizes(summary: Summary) -> Iterator[tuple[str, str]]:
    sizes, counts = summary.sizes, summary.counts
    if array := summary.array:
        shape = " x ".join(f"{side:,}" for side in array["shape"])
        values = f", from {array['min']:g} to {array['max']:g}" if array["min"] is not None else ""
        place = "read from disk as needed" if array["on_disk"] else "held in memory"
        yield "array", f"{shape} of {array['dtype']}{values}"
        if array["not_finite"]:
            yield "", f"NaN or infinity is in {plural(array['not_finite'], 'sample')}"
        yield "size", f"{size_text(summary.bytes)}, {place}"
    if "bytes" in sizes:
        about = "about " if summary.checked < summary.listed else ""
        yield "size", f"{about}{size_text(summary.bytes)}; each {_range(sizes['bytes'], size_text)}"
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


def _checked(summary: Summary) -> str:
    if summary.checked == summary.listed:
        return f"all {summary.listed:,}" + ("" if summary.unreadable else "; all can be read")
    outcome = "" if summary.unreadable else ", and those can be read"
    return (
        f"{summary.checked:,} of {summary.listed:,}, evenly spread{outcome}. The sizes are theirs. "
        "--check-all reads the rest."
    )


def _unreadable(summary: Summary) -> list[str]:
    # A damaged chunk has the same entry for each of its rows.
    lines = [*dict.fromkeys(f"  {each['where']}: {each['cause']}" for each in summary.unreadable)]
    if (rest := len(lines) - _UNREADABLE_SHOWN) > 0:
        lines[_UNREADABLE_SHOWN:] = [f"  and {rest:,} more, which --json FILE lists"]
    return ["Unreadable:", *lines] if lines else []
