"""Reads WebDataset shards: tar files in which the members that share a name are one sample."""

import json
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from feedbench.data.encoded import RecordSource
from feedbench.data.files import choosing, labels, streams
from feedbench.data.files.choosing import CLASS_WORDS, LABEL_WORDS, some
from feedbench.data.found import NO_HINTS, Hints, Metadata
from feedbench.data.records import indexing, tar_file
from feedbench.data.records.indexing import RecordIndex
from feedbench.data.records.shard import Shard
from feedbench.data.records.tar_file import TarSample
from feedbench.data.registry import Format, Precedence
from feedbench.errors import FeedbenchError

_NAME = re.compile(rf"(?i)\.(tar{choosing.PACKED}|tgz|tbz2|txz)$")
_IMAGE = re.compile(r"(.*\.)?(jpe?g|png|bmp|gif|tiff?|webp|p[pgb]m|img|image)")
_FIRST_SAMPLES, _DEEPEST = 64, 4
_INDEX_VERSION = 3  # raise it when the files would be read differently


def read(path: Path, hints: Hints = NO_HINTS) -> RecordSource:
    files, notes = choosing.shards(path, _is_named_so, "WebDataset shards (.tar)")
    shards = [Shard.of(f, streams.unpacker_of(f)) for f in files]
    found = Metadata("webdataset", notes=tuple(notes))
    source = indexing.source(path, shards, hints, found, _index, _INDEX_VERSION)
    assert isinstance(source, RecordSource)
    return source


def _is_named_so(file: Path) -> bool:
    return bool(_NAME.search(file.name))


def _index(index: RecordIndex, shards: Sequence[Shard], hints: Hints) -> None:
    name, wanted = str(shards[0].file), (hints.sample_key or "").lower().lstrip(".")
    every = (sample for shard in shards for sample in tar_file.samples(shard))
    first = list(islice((each for each in every if isinstance(each, TarSample)), _FIRST_SAMPLES))
    suffixes = sorted({suffix for sample in first for suffix in sample.fields})
    counts = [len(_images(sample, wanted)) for sample in first]
    if first and (not any(counts) or 2 * sum(count > 1 for count in counts) > len(counts)):
        raise FeedbenchError(
            f"The samples in {name} have {'several images each' if any(counts) else 'no images'}"
            f"{f' in .{wanted}' if wanted else ''}. Give --sample-key one of: {some(suffixes, 12)}."
        )
    first = [sample for sample, count in zip(first, counts, strict=True) if count]
    label_key = _label_key(first, hints, name) if first else None
    index.details.update(labels=label_key, suffixes=suffixes)
    for at, shard in enumerate(shards):
        number = 0
        for sample in tar_file.samples(shard):
            if isinstance(sample, str):
                index.drop(at, number := number + 1, sample)
                continue
            images, label = _images(sample, wanted), label_key and _label(sample, label_key)
            if not images and not label:
                continue  # a stray file
            number += 1
            if len(images) != 1:
                member = next(iter(sample.fields.values())).name
                index.drop(at, number, f"{member} has {'several images' if images else 'no image'}")
            elif cause := sample.causes.get(images[0]):
                index.drop(at, number, cause)
            else:
                image = sample.fields[images[0]]
                index.add(at, number, image.offset, image.size, label)


def _images(sample: TarSample, wanted: str) -> list[str]:
    return [s for s in sample.fields if (s == wanted if wanted else _IMAGE.fullmatch(s))]


def _label_key(first: Sequence[TarSample], hints: Hints, name: str) -> str | None:
    """Returns the suffix that holds the labels, or a key of the JSON member, as in json.label."""
    if labels.unwanted(hints):
        return None
    keys = {suffix for each in first for suffix in each.fields if not _IMAGE.fullmatch(suffix)}
    tables = [table for each in first if isinstance(table := _json(each), dict)]
    if tables:
        keys = keys - {"json"} | {f"json.{key}" for table in tables for key in table}
    nested = {f"json.{key}" for table in tables for key in _flat(table)} - keys
    keys |= nested
    if given := hints.label_key:
        for key in (given, given.lower().lstrip("."), f"json.{given}"):
            if key in keys:
                return key
        raise FeedbenchError(
            f"The samples in {name} have no '{given}'. Give --label-key one of: "
            f"{some([*sorted(keys), 'none'], 12)}."
        )
    roles = LABEL_WORDS | CLASS_WORDS
    named = sorted(key for key in keys if roles & set(choosing.words(key)))
    sure = [key for key in named if key in ("cls", "cls.txt")] or [
        key
        for key in named
        # A nested one is asked about, since it may be the y of a box.
        if key not in nested and key.removesuffix(".txt").rpartition(".")[2].lower() in roles
    ]
    if "json" in keys and not sure and all(isinstance(_json(each), int) for each in first):
        return "json"
    if len(sure) == 1:
        return sure[0]
    # Captions differ from one another, so a text that comes again, or is one word, may be a class.
    texts = {key: [_label(each, key) for each in first] for key in sorted(keys & {"json", "txt"})}
    repeated = [
        key
        for key, each in texts.items()
        if any(each) and (labels.often_repeat(each) or all(len(text.split()) <= 1 for text in each))
    ]
    if likely := sure or named + repeated:
        parts = "Several parts" if likely[1:] else "A part"
        raise labels.ambiguous(f"{parts} of the samples in {name}", some(likely))
    return None


def _label(sample: TarSample, key: str) -> str:
    """Returns a sample's label, which is empty if it has none."""
    if key == "json" or (key.startswith("json.") and key not in sample.fields):
        value = _json(sample)
        if key != "json":
            value = _flat(value).get(key.removeprefix("json.")) if isinstance(value, dict) else None
        if isinstance(value, list) and len(value) == 1:
            value = value[0]
        return str(value) if isinstance(value, str | int | float) else ""
    return _bytes(sample, key).decode("utf-8-sig", errors="backslashreplace").strip()


def _flat(table: dict[str, Any], depth: int = _DEEPEST) -> dict[str, Any]:
    """Returns a JSON object with the values of those inside it, under keys such as meta.label."""
    objects = {name: each for name, each in table.items() if depth and isinstance(each, dict)}
    return {
        f"{name}.{key}": value
        for name, each in objects.items()
        for key, value in _flat(each, depth - 1).items()
    } | table


def _json(sample: TarSample) -> Any:
    try:
        return json.loads(_bytes(sample, "json"))
    except (ValueError, RecursionError):
        return None


def _bytes(sample: TarSample, suffix: str) -> bytes:
    usable = suffix in sample.fields and suffix not in sample.causes
    return sample.fields[suffix].read() if usable else b""


FORMAT = Format(
    read=read,
    precedence=Precedence.CONTAINER,
    matches_bytes=lambda file: file.is_tar and not tar_file.holds_a_folder(file.path),
    usual_name=r"\.(tar|tgz)\b",
    sure_name=r"\.(tar(\.gz)?|tgz)$",
    may_be_stray=lambda file, _: not tar_file.is_labelled_shard(file),
    chooses_by_name=True,
    keys_name_splits=True,
)
