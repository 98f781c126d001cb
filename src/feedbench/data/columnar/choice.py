"""Chooses the column of the samples and that of the labels, or asks the user to."""

import io
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from feedbench.data import images
from feedbench.data.columnar.table import Table, class_names
from feedbench.data.delimited import columns, roles
from feedbench.data.delimited.tables import simplified
from feedbench.data.files import choosing, labels, listing, masks
from feedbench.data.found import Bad, BadSample, Hints, nothing_readable
from feedbench.data.span import Fetched
from feedbench.errors import FeedbenchError

_SINGLE = ("number", "text", "null")  # the types that can hold one class in a row
_USUAL_LISTS = choosing.SAMPLE_WORDS | {"inputids", "embedding", "embeddings", "pixelvalues"}


class Chosen(NamedTuple):
    sample: str
    kind: str  # "image", "clip", "text" or "array"
    label: str | None
    are_transcripts: bool
    notes: tuple[str, ...]


def choose(table: Table, hints: Hints) -> Chosen:
    label = None
    if hints.label_key and not labels.unwanted(hints):
        label = _keyed(table, hints.label_key, "--label-key")[0]
    sample, kind = samples(table, hints, label)
    others = _others(table, sample)
    if not hints.label_key:
        label = _labels(table, sample, kind)
    elif label and (label not in others or table.types[label] not in _SINGLE):
        cause = "it does not hold one class in each row" if label in others else "it is the samples"
        raise labels.unusable(f"column {table.shown([label])} of {table.origin}", cause)
    spoken = bool(label and kind == "clip" and _holds_transcripts(table, label))
    note = f"Took the samples from column {table.shown([sample])}"
    if label:
        note += f", and the {'transcripts' if spoken else 'labels'} from {table.shown([label])}"
    rest = [name for name in others if name != label]
    notes = (f"{note}.", *[f"Left out the other columns: {table.shown(rest)}."] * bool(rest))
    return Chosen(sample, kind, label, spoken, notes)


def _keyed(table: Table, key: str, flag: str) -> list[str]:
    """Returns the leaves of the column that the user named, or numbered from 1."""
    titles = [*dict.fromkeys(map(table.title, table.types))]
    if key not in titles and key.isdecimal() and 1 <= int(key) <= len(titles):
        key = titles[int(key) - 1]
    if found := [name for name in table.types if key in (name, table.title(name))]:
        return found
    raise FeedbenchError(
        f"{table.origin} has no column '{key}'. Give {flag} one of {table.shown(titles)}."
    )


def samples(table: Table, hints: Hints, label: str | None = None) -> tuple[str, str]:
    """Returns the column of the samples, and their kind."""
    free = [name for name in table.types if name != label]
    if key := hints.sample_key:
        free = _keyed(table, key, "--sample-key")
    of_type = {t: [n for n in free if table.types[n] == t] for t in ("bytes", "text", "list")}
    for stored in ("bytes", "text"):
        if media := {name: kind for name in of_type[stored] if (kind := _medium(table, name))}:
            name = _only(table, [name for name in media if not _is_a_target(name)] or [*media])
            return name, media[name]
    unlike_labels = [n for n in of_type["text"] if key or not roles.is_named_as_labels(n)]
    lists = [name for name in of_type["list"] if table.dtypes.get(name)]
    texts = _named(unlike_labels, {"text"}) or _named(unlike_labels, columns.TEXT_NAMES)
    if not texts and not (usual := _named(lists, _USUAL_LISTS)):
        texts = [name for name in unlike_labels if key or columns.holds_words(strings(table, name))]
    if texts:
        return _only(table, texts), "text"
    if lists := usual or [name for name in lists if key or not _is_a_target(name)]:
        return _only(table, lists), "array"
    if table.damaged and not any(map(table.first, free)):
        row = min(table.damaged)
        raise nothing_readable(table.origin, [Bad(table.place(row), table.damaged[row])])
    raise FeedbenchError(
        f"Found no images, audio, text or lists of numbers in {table.origin}, among the columns "
        f"{table.shown(free) or 'that it has'}. Name the samples' column with --sample-key."
    )


def _medium(table: Table, name: str) -> str | None:
    """Returns "image" or "clip" if a column holds such files, or their paths."""
    feature = table.features.get(table.title(name))
    stated = feature.get("_type") if isinstance(feature, dict) else None
    if kind := {"Image": "image", "Audio": "clip"}.get(str(stated)):
        # A remote file's paths would lead nowhere, so it is not asked which leaf is in use.
        return kind if table.files[0].is_remote or table.first(name) else None
    if table.types[name] == "bytes":
        return next(filter(None, map(_medium_of, table.first(name))), None)
    suffixes = {"image": listing.IMAGE_SUFFIXES, "clip": listing.AUDIO_SUFFIXES}
    cells = strings(table, name)
    return next((k for k, ends in suffixes.items() if columns.holds_files(cells, ends)), None)


def _medium_of(contents: bytes) -> str | None:
    import soundfile

    with suppress(BadSample):
        images.header(Fetched(contents, ""))
        return "image"
    with suppress(RuntimeError):
        soundfile.info(io.BytesIO(contents))
        return "clip"
    return None


def _others(table: Table, sample: str) -> list[str]:
    return [name for name in table.types if table.title(name) != table.title(sample)]


def _labels(table: Table, sample: str, kind: str) -> str | None:
    if (found := likely_labels(table, sample, kind))[1:]:
        rows = zip(*(map(str, table.cells(name)) for name in found), strict=True)
        if any(_holds_transcripts(table, name) for name in found) or not roles.are_alike(rows):
            raise labels.ambiguous(f"Several columns of {table.origin}", table.shown(found))
    if not found and (name := _unnamed_labels(table, sample, kind)):
        raise FeedbenchError(
            f"Column '{name}' of {table.origin} is not named like labels, but has few values. "
            f"Give --label-key {name} if it holds them, or --label-key none."
        )
    return found[0] if found else None


def likely_labels(table: Table, sample: str, kind: str) -> list[str]:
    """Returns the columns whose names or features mark them as labels or transcripts."""
    single = {name: name for name in _others(table, sample) if table.types[name] in _SINGLE}
    declared = [name for name in single if class_names(table.features, name) is not None]
    return roles.named_labels(single, kind == "clip", declared)


def _unnamed_labels(table: Table, sample: str, kind: str) -> str | None:
    """Returns the only column whose values look like classes, if there is one."""
    others = _others(table, sample)
    # A text from the web comes with its source, its language and its scores.
    if kind == "text" and [table.types[name] for name in others] != ["number"]:
        return None
    first = {n: [*map(str, table.first(n))] for n in others if table.types[n] in _SINGLE}
    found = [name for name, cells in first.items() if cells and labels.often_repeat(cells)]
    found = [name for name in found if roles.may_hold_labels(name, first[name], False)]
    return found[0] if len(found) == 1 else None


def _holds_transcripts(table: Table, name: str) -> bool:
    return table.types[name] == "text" and roles.holds_transcripts(name, strings(table, name))


def _only(table: Table, candidates: Sequence[str]) -> str:
    if len(candidates) > 1:
        raise FeedbenchError(
            f"Several columns of {table.origin} could be the samples ({table.shown(candidates)}). "
            "Choose one with --sample-key."
        )
    return candidates[0]


def _named(names: Sequence[str], usual: frozenset[str] | set[str]) -> list[str]:
    return [name for name in names if simplified(name) in usual]


def _is_a_target(name: str) -> bool:
    return bool({*choosing.words(name)} & (masks.TARGETS | choosing.LABEL_WORDS))


def strings(table: Table, name: str) -> list[str]:
    return [cell for cell in table.first(name) if isinstance(cell, str) and cell]
