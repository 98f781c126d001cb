"""Refuses labels that a reader found by itself and that are no classes, or that it overlooked."""

from itertools import islice
from pathlib import Path

from feedbench.data.delimited import columns
from feedbench.data.files import choosing, listing
from feedbench.data.source import ClipSource, Corpus, ImageSource, Source
from feedbench.errors import FeedbenchError

_FEWEST_SAMPLES, _NAMES_SEEN = 20, 1000


def require_none(source: Source | Corpus, path: Path) -> None:
    if isinstance(source, Corpus | ClipSource | ImageSource):
        return
    names = source.found.class_names
    if len(names) > 0.9 * len(source) >= 0.9 * _FEWEST_SAMPLES and not columns.holds_numbers(names):
        raise FeedbenchError(
            f"Nearly every sample of {path} has a label of its own, such as '{names[0][:60]}', "
            "so they look like captions or ids. Name them with --label-key if they are classes, "
            "or give --label-key none."
        )
    if source.classes is None and path.is_dir():
        beside = islice(listing.of(path).others, _NAMES_SEEN)
        if name := next(filter(choosing.is_named_as_labels, beside), None):
            way = "Add them to the table as a column"
            if source.found.format not in ("pixel-csv", "text-table"):
                way = f"Give --label-key {name} if it has one for each sample, in their order"
            raise FeedbenchError(
                f"The samples in {path} have no labels, but {name} beside them is named as if it "
                f"held them. {way}; or give --label-key none."
            )
