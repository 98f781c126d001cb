"""Refuses labels that a reader found by itself and that are no classes, or that it overlooked."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from feedbench.data import clip_lists
from feedbench.data.delimited import columns
from feedbench.data.encoded import FileSource
from feedbench.data.files import choosing, listing
from feedbench.data.source import Data
from feedbench.errors import FeedbenchError

_FEWEST_SAMPLES, _FEWEST_NAMES, _NAMES_SEEN = 20, 10, 1000
_SENTENCE_WORDS, _MOST_WITH_A_CAPTION = 5, 10


def require_plausible(source: Data, path: Path) -> None:
    names, is_a_table = source.found.class_names, "delimiter" in source.found.details
    are_files = isinstance(source, FileSource)
    if (are_files and not is_a_table) or clip_lists.classes_of(source) is None:
        return
    if len(names) >= _FEWEST_NAMES and (others := _other_things(names, len(source), is_a_table)):
        raise FeedbenchError(
            f"The {len(source):,} samples of {path} have {len(names):,} labels, such as "
            f"'{names[-1][:60]}', which look like {others}. Name them with --label-key if they "
            "are classes, or give --label-key none."
        )
    if source.classes is None and path.is_dir() and not are_files:
        beside = islice(listing.of(path).others, _NAMES_SEEN)
        if name := next(filter(choosing.is_named_as_labels, beside), None):
            way = "Add them to the table as a column"
            if not is_a_table:
                way = f"Give --label-key {name} if it has one for each sample, in their order"
            raise FeedbenchError(
                f"The samples in {path} have no labels, but {name} beside them is named as if it "
                f"held them. {way}; or give --label-key none."
            )


def _other_things(names: Sequence[str], samples: int, is_a_table: bool) -> str | None:
    """Returns what the labels look like, if not like classes."""
    if columns.holds_numbers(names):
        # A few records of a set with many classes have scattered numbers too.
        numbers = [int(name) for name in names if name.removeprefix("-").isdecimal()]
        are_scattered = max(numbers, default=0) - min(numbers, default=0) >= 2 * len(names)
        seldom_repeat = 2 * len(names) > samples >= _FEWEST_SAMPLES
        return "scores" if is_a_table and are_scattered and seldom_repeat else None
    if len(names) > 0.9 * samples and samples >= _FEWEST_SAMPLES:
        return "captions or ids"
    are_sentences = 2 * sum(len(name.split()) >= _SENTENCE_WORDS for name in names) > len(names)
    return "captions" if are_sentences and samples <= _MOST_WITH_A_CAPTION * len(names) else None
