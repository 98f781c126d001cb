"""Reads WebDataset shards: tar files in which the members that share a name are one sample."""

import json
import re
from collections.abc import Sequence
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any

from feedbench.data.encoded import RecordSource
from feedbench.data.files import choosing, labels, streams
from feedbench.data.files.choosing import CLASS_WORDS, LABEL_WORDS, some
from feedbench.data.found import NO_HINTS, Hints, Metadata
from feedbench.data.records import indexing, remote_tars, tar_file
from feedbench.data.records.indexing import RecordIndex
from feedbench.data.records.shard import Shard
from feedbench.data.records.tar_file import TarSample
from feedbench.data.registry import Format, Precedence
from feedbench.data.storage.file import File
from feedbench.errors import FeedbenchError

_NAME = re.compile(rf"(?i)\.(tar{choosing.PACKED}|tgz|tbz2|txz)$")
_IMAGE = re.compile(r"(.*\.)?(jpe?g|png|bmp|gif|tiff?|webp|p[pgb]m|img|image)")
_MASK = re.compile(r"(.*[._-])?(masks?|seg\w*|labels?|annotations?|gt|depth|trimap)[._-]")
_BOXES = frozenset(("box", "boxes", "bbox", "bboxes", "objects", "annotations", "polygons"))
_FIRST_SAMPLES, _DEEPEST = 64, 4
_INDEX_VERSION = 4  # raise it when the files would be read differently


def read(path: Path, hints: Hints = NO_HINTS) -> RecordSource:
    files, notes = choosing.shards(path, _is_named_so, "WebDataset shards (.tar)")
    return _source([*map(_on_disk, files)], str(path), hints, notes)


def read_shards(files: Sequence[File], origin: str, hints: Hints) -> RecordSource:
    if not files[0].is_remote:
        return _source([_on_disk(Path(file.location)) for file in files], origin, hints, [])
    return _source([Shard(file, file) for file in files], origin, hints, [])


def _on_disk(file: Path) -> Shard:
    return Shard.of(file, streams.unpacker_of(file))


def _source(shards: list[Shard], origin: str, hints: Hints, notes: list[str]) -> RecordSource:
    found = Metadata("webdataset", notes=tuple(notes))
    source = indexing.source(origin, shards, hints, found, _index, _INDEX_VERSION)
    assert isinstance(source, RecordSource)
    return source


def _is_named_so(file: Path) -> bool:
    return bool(_NAME.search(file.name))


def _index(index: RecordIndex, shards: Sequence[Shard], hints: Hints) -> None:
    name, wanted = str(shards[0].file), (hints.sample_key or "").lower().lstrip(".")
    listed = (tar_file.samples(shard) for shard in shards)
    if shards[0].plain.is_remote:
        start = remote_tars.start(shards, _FIRST_SAMPLES)
        if any(len(sample.fields) > 1 for sample in start):
            _parts(start, wanted, hints, name)  # so that a question does not wait for the rest
        listed = remote_tars.samples(shards)
    with closing(listed):
        seen, first = [], list[TarSample]()
        while len(first) < _FIRST_SAMPLES and (samples := next(listed, None)) is not None:
            seen.append(samples)
            first += (each for each in samples if isinstance(each, TarSample))
        label_key, suffixes, unread = _parts(first[:_FIRST_SAMPLES], wanted, hints, name)
        index.details.update(labels=label_key, suffixes=suffixes)
        if unread:
            index.facts["notes"].append(f"The images are read without the samples' {some(unread)}.")
        for at, samples in enumerate(chain(seen, listed)):
            _add(index, at, samples, wanted, label_key)


def _parts(
    first: list[TarSample], wanted: str, hints: Hints, name: str
) -> tuple[str | None, list[str], list[str]]:
    """Returns where the labels are, all the suffixes, and those of the parts that are not read."""
    suffixes = sorted({suffix for sample in first for suffix in sample.fields})
    counts = [len(_images(sample, wanted)) for sample in first]
    if first and (not any(counts) or 2 * sum(count > 1 for count in counts) > len(counts)):
        raise FeedbenchError(
            f"The samples in {name} have {'several images each' if any(counts) else 'no images'}"
            f"{f' in .{wanted}' if wanted else ''}. Give --sample-key one of: {some(suffixes, 12)}."
        )
    first = [sample for sample, count in zip(first, counts, strict=True) if count]
    key = _label_key(first, hints, name) if first else None
    unread = {s for each in first for s in {*each.fields} - {*_images(each, wanted)}}
    return key, suffixes, [f".{s}" for s in sorted(unread) if not f"{key}.".startswith(f"{s}.")]


def _add(
    index: RecordIndex, at: int, samples: list[TarSample | str], wanted: str, label_key: str | None
) -> None:
    number = 0
    for sample in samples:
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
    if wanted:
        return [suffix for suffix in sample.fields if suffix == wanted]
    return [s for s in sample.fields if _IMAGE.fullmatch(s) and not _MASK.match(s)]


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
    if any(_BOXES & {*choosing.words(key)} for key in keys):
        # The objects in an image have labels too, which are not the image's.
        lists = {f"json.{k}" for each in tables for k, v in _flat(each).items() if type(v) is list}
        keys = {key for key in keys - lists if not _BOXES & {*choosing.words(key)}}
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
    read_shards=read_shards,
    precedence=Precedence.CONTAINER,
    matches_bytes=lambda file: file.is_tar and not tar_file.holds_a_folder(file.path),
    usual_name=r"\.(tar|tgz)\b",
    sure_name=r"\.(tar(\.gz)?|tgz)$",
    may_be_stray=lambda file, _: not tar_file.is_labelled_shard(file),
    chooses_by_name=True,
    keys_name_splits=True,
)
