"""Reads TFRecord files of tf.Example, plain or compressed, with encoded images or raw pixels."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np

from feedbench.data import images
from feedbench.data.encoded import RecordSource
from feedbench.data.files import choosing, labels
from feedbench.data.found import NO_HINTS, BadSample, Hints, Metadata
from feedbench.data.records import indexing, tfrecord_file
from feedbench.data.records import tfrecord_features as choice
from feedbench.data.records.indexing import RecordIndex
from feedbench.data.records.shard import Shard
from feedbench.data.records.tfrecord_file import Features, Record
from feedbench.data.registry import Format, Precedence
from feedbench.data.rows import ArraySource
from feedbench.data.span import Span
from feedbench.data.storage.file import File
from feedbench.data.storage.remote import needs_download

# A damaged shard must not pass for a stray file, so these count whatever they hold.
_NAME = re.compile(rf"(?i)(\.(tfrecords?|tfrec)([-_]\d+)?|\d-of-\d+){choosing.PACKED}$")
_FIRST_RECORDS = 16
_INDEX_VERSION = 3  # raise it when the files would be read differently


def read(path: Path, hints: Hints = NO_HINTS) -> RecordSource | ArraySource:
    files, notes = choosing.shards(path, _is_shard, "TFRecord files")
    return _source(files, str(path), hints, notes)


def read_shards(files: Sequence[File], origin: str, hints: Hints) -> RecordSource | ArraySource:
    if files[0].is_remote:
        raise needs_download(origin, files, "finding each record's label means reading all of it")
    return _source([Path(file.location) for file in files], origin, hints, [])


def _source(
    files: Sequence[Path], origin: str, hints: Hints, notes: Sequence[str]
) -> RecordSource | ArraySource:
    shards = [Shard.of(file, tfrecord_file.unpacker_of(file)) for file in files]
    found = Metadata("tfrecord", notes=tuple(notes))
    return indexing.source(origin, shards, hints, found, _index, _INDEX_VERSION)


def _is_shard(file: Path) -> bool:
    is_named_so = bool(_NAME.search(file.name)) and not tfrecord_file.is_named_as_a_log(file)
    return is_named_so or _holds_records(file)


def _holds_records(file: Path) -> bool:
    return not tfrecord_file.is_named_as_a_log(file) and tfrecord_file.starts_with_a_record(file)


def _index(index: RecordIndex, shards: Sequence[Shard], hints: Hints) -> None:
    name = str(shards[0].file)
    first = list(islice((each for each in _examples(shards) if each[2]), _FIRST_RECORDS))
    if not first:
        for at, record, _ in _examples(shards):
            index.drop(at, record.number, record.cause)
        return
    examples = [features for *_, features in first]
    encoded = {key for at, record, each in first for key in _image_keys(shards[at], record, each)}
    key = choice.sample_key(examples, encoded, hints, name)
    label_key = choice.label_key(examples, key, hints, name)
    if label_key and all(choice.label(each.get(label_key, ())) is None for each in examples):
        raise labels.unusable(f"'{label_key}' of {name}", "each is several values, not one class")
    index.details.update(key=key, labels=label_key, features=choice.all_keys(examples))
    index.facts["feature"] = key
    layout = None if key in encoded else choice.pixel_layout(examples, key, hints, name)
    if layout:
        index.facts["pixels"] = shape, dtype = layout
        index.details.update(image_shape=shape, dtype=np.dtype(dtype).name)
        index.facts["notes"].append(
            f"'{key}' is taken to be raw {np.dtype(dtype).name} pixels of the shape {shape}, "
            "and is read from an unpacked copy."
        )
        unfit = f"its '{key}' does not have the others' shape, {shape}"
    else:
        unfit = f"it has no image in '{key}'"
    with index.pixels_file.open("wb") as copy:
        for at, record, features in _examples(shards):
            label = choice.label(features.get(label_key, ())) if label_key else None
            image = _pixels(features, key, *layout, hints) if layout else _image(features, key)
            if record.cause:
                index.drop(at, record.number, record.cause)
            elif label_key and label is None:
                index.drop(at, record.number, "it has several labels")
            elif not image:
                index.drop(at, record.number, unfit)
            else:
                offset = 0 if layout else _offset(record, image)
                start = record.offset - tfrecord_file.HEADER.size
                if index.add(at, record.number, offset, len(image), label, start) and layout:
                    copy.write(image)


def _examples(shards: Sequence[Shard]) -> Iterator[tuple[int, Record, Features]]:
    for at, shard in enumerate(shards):
        for record in tfrecord_file.records(shard):
            if features := tfrecord_file.features(record.data):
                yield at, record, features
            else:
                yield at, record._replace(cause=record.cause or "it is not a tf.Example"), {}


def _image_keys(shard: Shard, record: Record, features: Features) -> Iterator[str]:
    for key in features:
        if image := _image(features, key):
            with suppress(BadSample):
                images.header(Span(shard.plain.location, _offset(record, image), len(image)))
                yield key


def _image(features: Features, key: str) -> bytes:
    return values[0] if choice.is_bytes(values := features.get(key, ())) else b""


def _pixels(
    features: Features, key: str, shape: tuple[int, ...], dtype: str, hints: Hints
) -> bytes:
    """Returns a record's raw pixels, or none if they do not have this shape and type."""
    pixels, values = _image(features, key), features.get(key, ())
    if values and not isinstance(values[0], bytes):
        given = np.array(values)
        with np.errstate(invalid="ignore"):
            numbers = given.astype(dtype, copy=False)
        # Among records of bytes, a 300 would otherwise become 44.
        if numbers.dtype.kind == "f" or np.array_equal(numbers, given):
            pixels = numbers.tobytes()
    stated = () if hints.image_shape else choice.stated_shape(features) or ()
    has_its_size = len(pixels) == math.prod(shape) * np.dtype(dtype).itemsize
    return pixels if has_its_size and stated == shape[: len(stated)] else b""


def _offset(record: Record, value: bytes) -> int:
    """Returns where a value is in the shard. Protobuf stores bytes as is, so any match does."""
    guess = record.data.find(value[:64])
    return record.offset + (
        guess if record.data.startswith(value, guess) else record.data.find(value)
    )


FORMAT = Format(
    read=read,
    read_shards=read_shards,
    precedence=Precedence.CONTAINER,
    matches_bytes=lambda file: _holds_records(file.path),
    usual_name=r"tfrec|\d-of-\d",
    sure_name=r"\.tfrec|\d-of-\d+$",
    keys_name_splits=True,
)
