"""Finds the training split of a validation or test split: the one named alike, with "train"."""

import os
import re
from dataclasses import replace
from pathlib import Path

from feedbench.data.files import choosing
from feedbench.data.files.choosing import unpacked_name
from feedbench.data.files.listing import names_in
from feedbench.data.found import Hints

_HELD_OUT = ("validation", "test")
_IN_A_KEY = re.compile(r"(?i)(?<![a-wz])(validation|valid|val|dev|eval|test|t10k)(?![a-wz])")
_FILLERS = ("set", "split", "data", "images", "of")
_SHARD = re.compile(r"(?i)tfrec|\.tar|\.tgz|\d-of-\d|\d\.(np|h|bin|parq|arrow|(nd)?json)")
_DIGEST = re.compile(r"-[0-9a-f]{16}(?=\.parquet$)")  # Hugging Face once gave each split one
_OF_COLUMNS = re.compile(r"\.(parquet|arrow|jsonl)")
_MOST_LEVELS = 3


def is_held_out(location: str) -> bool:
    """Returns whether a path or a URL is named as a validation or a test split."""
    return choosing.split_of("/".join(location.split("/")[-_MOST_LEVELS:])) in _HELD_OUT


def find(path: Path, hints: Hints, keys_name_splits: bool = False) -> tuple[Path, Hints] | None:
    """Returns the training split's path and hints, or None if `path` is one or has none."""
    own = hints
    if keys_name_splits:  # as in --sample-key x_test --label-key test_labels.txt
        keys = [key and _IN_A_KEY.sub(_train, key) for key in (hints.sample_key, hints.label_key)]
        hints = replace(hints, sample_key=keys[0], label_key=keys[1])
    place = type(path)(os.path.abspath(path))  # noqa: PTH100 - a link's own name counts
    for above in (place, *place.parents)[:_MOST_LEVELS]:
        if (split := choosing.split_of(above.name)) == "train":
            break
        if split and (found := _counterparts(above.parent, above.name)):
            below = _below(_one(found), place.relative_to(above).parts)
            return (below, hints) if below else None
    return (path, hints) if hints.sample_key != own.sample_key else None


def _train(split: re.Match[str]) -> str:
    return "TRAIN" if split[0].isupper() else "Train" if split[0].istitle() else "train"


def _counterparts(folder: Path, name: str) -> list[Path]:
    """Returns the training files or folders that are named like `name`."""
    # They have the same words, or else the same but for their numbers or for a suffix.
    listed = names_in(folder)
    others = sorted(folder / each for each in listed)
    is_folder = listed.get(name)
    others = [each for each in others if choosing.split_of(each.name) == "train"]
    others = [each for each in others if is_folder in (listed[each.name], None)]
    # val-0.tar is one of several shards, and so is train-0.tar; fold1_val.csv goes with one file.
    for with_numbers in (False,) if _SHARD.search(name) and not is_folder else (True, False):
        wanted = _words(name, with_numbers)
        if found := [each for each in others if _words(each.name, with_numbers) == wanted]:
            return found
    if _OF_COLUMNS.search(name):  # validation_matched.parquet goes with train.parquet
        own = _words(name, False)
        return [each for each in others if _words(each.name, False) == [own[0], own[-1]]]
    # test_a/ goes with a plain train/, and a plain val/ with the only train_aug/.
    plain = [each for each in others if _words(each.name, True) == ["train"]]
    is_plain = _words(name, True) == ["train"]
    found = others if is_plain else plain
    return found if is_folder and len(found) == 1 else []


def _words(name: str, with_numbers: bool) -> list[str]:
    """Returns a name's words with "train" for its split, and perhaps without later numbers.

    Numbers before the name of the split always count, since they tell sets apart.
    """
    words = choosing.words(_DIGEST.sub("", unpacked_name(Path(name))))
    words = ["train" if word in _HELD_OUT else word for word in words if word not in _FILLERS]
    after = words.index("train") if "train" in words and not with_numbers else len(words)
    return [word for at, word in enumerate(words) if at < after or not word.isdecimal()]


def _one(found: list[Path]) -> Path:
    """Returns the first path, or the folder of several files, where a reader gathers shards."""
    are_shards = (
        len({*map(unpacked_name, found)}) > 1 and not names_in(found[0].parent)[found[0].name]
    )
    return found[0].parent if are_shards else found[0]


def _below(place: Path, names: tuple[str, ...]) -> Path | None:
    """Follows the same names down from `place`. In place of one shard it returns their folder."""
    for name in names:
        if _SHARD.search(name):
            return place
        if choosing.split_of(name) in _HELD_OUT and (found := _counterparts(place, name)):
            place = _one(found)
        elif name in names_in(place) or (name[0] == "." and os.path.lexists(place / name)):
            place /= name
        else:
            return None
    return place
