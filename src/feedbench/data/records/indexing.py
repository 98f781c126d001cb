"""Finds once where each record's image is and what its label says, and keeps that index."""

import json
from array import array
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from feedbench.data import limits, states
from feedbench.data.arrays import label_files, values
from feedbench.data.encoded import RecordSource
from feedbench.data.files import labels, unpacked
from feedbench.data.files.choosing import some
from feedbench.data.found import Bad, Hints, Metadata, nothing_readable
from feedbench.data.records.shard import Shard
from feedbench.data.rows import ArraySource
from feedbench.data.stored import MappedRows, loaded_if_small
from feedbench.errors import FeedbenchError

LONGEST_LABEL = 1000
# The columns are those of RecordSource.spans, the label's code, and the place among all records.
_SHARD, _NUMBER, _CODE, _PLACE, _COLUMNS = 0, 3, 5, 6, 7


class RecordIndex:
    def __init__(self, folder: Path) -> None:
        self.pixels_file = folder / "pixels"
        self.details: dict[str, Any] = {}  # for `data info`; "labels" says where those are
        # Where the samples are raw pixels in that file, "pixels" is added: their shape and type.
        # Where they are tf.Examples, "feature" is: the one that holds the image.
        self.facts: dict[str, Any] = {"bad": [], "notes": [], "details": self.details}
        self._folder, self._rows, self._codes = folder, array("q"), dict[str, int]()

    def add(
        self, shard: int, number: int, offset: int, size: int, label: str | None, start: int = 0
    ) -> bool:
        """Adds a record that begins at `start`, and returns whether it was kept.

        `label` is None for unlabelled data.
        """
        if label is not None and not 0 < len(label := label.strip()) <= LONGEST_LABEL:
            self.drop(shard, number, "its label is too long" if label else "it has no label")
            return False
        code = self._codes.setdefault(label or "", len(self._codes))
        labels.require_few(len(self._codes), f"'{self.details.get('labels')}'")
        place = len(self._rows) // _COLUMNS + len(self.facts["bad"])
        self._rows.extend((shard, offset, size, number, start, code, place))
        return True

    def drop(self, shard: int, number: int, cause: str) -> None:
        self.facts["bad"].append((shard, number, cause))

    def save(self) -> None:
        np.save(self._folder / "rows.npy", np.array(self._rows, np.int64).reshape(-1, _COLUMNS))
        facts = self.facts | {"labels": list(self._codes)}
        (self._folder / "facts.json").write_text(json.dumps(facts))


Indexer = Callable[[RecordIndex, Sequence[Shard], Hints], None]


def source(
    origin: str,
    shards: Sequence[Shard],
    hints: Hints,
    found: Metadata,
    indexer: Indexer,
    version: int,
) -> RecordSource | ArraySource:
    """Returns the shards' samples, from an index that `indexer` fills unless one is kept."""
    files = [shard.file for shard in shards]
    paths = [file for file in files if isinstance(file, Path)]
    # Only a name with a suffix or a folder, so that no stray file stands in for a feature.
    is_path = bool(set(hints.label_key or "") & set("./-"))
    folders = [paths[0].parent, Path(origin)] if paths else []
    label_file = label_files.named(hints, *folders) if is_path else None
    label_key = "none" if label_file else hints.label_key
    own = Hints(sample_key=hints.sample_key, label_key=label_key, image_shape=hints.image_shape)

    def write(folder: Path) -> None:
        indexer(index := RecordIndex(folder), shards, own)
        index.save()

    how = f"{found.format} index v{version} {own} {limits.RECORD_BYTES}"
    if paths:
        folder = unpacked.once(paths, how, write)
    else:
        state = states.digest(shard.plain.state() for shard in shards)
        folder = unpacked.of_objects([*map(str, files)], state, how, write)
    try:
        rows, facts = np.load(folder / "rows.npy"), json.loads((folder / "facts.json").read_bytes())
    except (OSError, ValueError, EOFError) as error:
        raise FeedbenchError(
            f"The index of {origin} is damaged. Delete {folder} to have it made again."
        ) from error

    def name_of(row: int) -> str:
        return f"record {rows[row, _NUMBER]:,} of {files[rows[row, _SHARD]]}"

    bad = [Bad(f"record {number:,} of {files[at]}", cause) for at, number, cause in facts["bad"]]
    if not len(rows):
        raise nothing_readable(origin, bad)
    details = {"shards": len(files), **facts["details"]}
    if label_file:
        marks = label_files.read(label_file, len(rows) + len(bad), hints, rows[:, _PLACE])
        details["labels"] = label_file.name
    elif details["labels"]:
        where = f"'{details['labels']}' of {origin}"
        marks = labels.numbered(np.array(facts["labels"], object), where)
        marks = marks._replace(numbers=marks.numbers[rows[:, _CODE]])
    else:
        marks = labels.absent(len(rows), hints)
    notes = (*found.notes, *facts["notes"])
    if empty := [shard.file.name for shard in shards if not shard.plain.size]:
        notes += (f"Some shards are empty: {some(empty)}.",)
    if "pixels" in facts:
        shape, dtype = facts["pixels"]
        pixels = loaded_if_small(MappedRows(str(folder / "pixels"), (len(rows), *shape), dtype))
        found = Metadata(found.format, (), tuple(bad), notes, details)
        return values.source(pixels, marks, origin, found, name_of)
    labelled = marks.numbers != labels.MISSING
    bad += [Bad(name_of(row), "it has no label") for row in np.flatnonzero(~labelled).tolist()]
    found = Metadata(found.format, (), tuple(bad), notes, details)
    return RecordSource(
        shards=[shard.plain for shard in shards],
        shard_names=list(map(str, files)),
        spans=rows[labelled, :_CODE],
        feature=facts.get("feature"),
        **marks._replace(numbers=marks.numbers[labelled]).fields(origin, found),
    )
