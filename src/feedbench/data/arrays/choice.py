"""Chooses which of the arrays in some files are the samples, and which are their labels."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from feedbench.data.arrays.listed import ListedArray, stem
from feedbench.data.files import choosing
from feedbench.data.files.choosing import CLASS_WORDS, LABEL_WORDS, SAMPLE_WORDS, some, words
from feedbench.data.files.labels import ambiguous
from feedbench.errors import FeedbenchError

_ROLES = SAMPLE_WORDS | LABEL_WORDS | CLASS_WORDS
# A number that counts shards, unlike the one in cifar100.
_SHARD_NUMBER = re.compile(r"(?i)(^|[\W_]|train|test|shard|part|batch|chunk|data|images|x)\d+")


def samples(arrays: Sequence[ListedArray], key: str | None, path: Path) -> list[ListedArray]:
    """Returns the array that holds the samples, or one from each shard."""
    if key:
        if not (found := with_key(arrays, key)):
            raise FeedbenchError(
                f"{path} has no array '{key}'. Give --sample-key one of: {names(arrays)}."
            )
    else:
        found = [each for each in arrays if _could_be_samples(each)]
    if not found:
        refused = next((each for each in arrays if each.flaw), None)
        if refused:
            refused.require_readable()
        shapes = some(f"{each.own_name} {each.shape}" for each in arrays) or "no arrays"
        raise FeedbenchError(
            f"Found no images in {path}, which holds {shapes}. Give --data an array of numbers "
            "with one sample a row, or name it with --sample-key."
        )
    found = choosing.preferred(found, lambda each: each.full_name)
    clues: tuple[Callable[[ListedArray], bool], ...] = (
        lambda each: bool(SAMPLE_WORDS & each.own_words),
        lambda each: len(each.shape) > 2 or bool(each.flaw),
    )
    for clue in clues:
        if len(_sets(found)) > 1:
            found = list(filter(clue, found)) or found
    if len(_sets(found)) > 1:
        raise FeedbenchError(
            f"{path} holds several sets ({some(each.short_name for each in found)}). "
            "Give --data one file, or choose an array with --sample-key."
        )
    return found


def labels(
    parts: Sequence[ListedArray], arrays: Sequence[ListedArray], key: str | None
) -> list[ListedArray]:
    """Returns an array of labels for each part of the samples, or none at all."""
    taken = set(parts)
    others = [each for each in arrays if each not in taken]
    pool = with_key(others, key) if key else list(filter(_could_be_labels, others))
    by_set, by_file = defaultdict(list), defaultdict(list)
    for each in pool:
        by_set[_set_words(each)].append(each)
        by_file[each.file].append(each)
    chosen = []
    for part in parts:
        looser = [] if len(parts) > 1 else [e for e in pool if key or _is_akin(e, part)]
        for group in (by_set[_set_words(part)], by_file[part.file], looser):
            if fitting := _fitting(group, part, named=bool(key)):
                if len(fitting) > 1:
                    raise ambiguous("Several arrays", names(fitting), f" of {part}")
                chosen += fitting
                break
    if chosen and len(chosen) < len(parts):
        raise FeedbenchError(
            f"Only {len(chosen):,} of the {len(parts):,} shards in {parts[0].file.parent} have "
            "labels. Add the others, or give --label-key none."
        )
    return chosen


def with_key(arrays: Sequence[ListedArray], key: str) -> list[ListedArray]:
    key = key.strip("/")
    exact = [each for each in arrays if key in (each.own_name, each.key or each.file.name)]
    return exact or [e for e in arrays if f"/{e.own_name}".lower().endswith(f"/{key.lower()}")]


def names(arrays: Sequence[ListedArray]) -> str:
    return some(dict.fromkeys(each.own_name for each in arrays), most=12)


def _could_be_samples(array: ListedArray) -> bool:
    if not SAMPLE_WORDS & array.own_words:
        if (LABEL_WORDS | CLASS_WORDS) & array.own_words:
            return False
    elif LABEL_WORDS & array.own_words:  # as in image_labels
        return False
    elif array.flaw:
        return True
    return len(array.shape) > 1 and array.dtype.kind in "biufcO"


def _could_be_labels(array: ListedArray) -> bool:
    if array.own_words & {"name", "names"}:
        return False
    return bool(array.own_words & (LABEL_WORDS | CLASS_WORDS)) or array.key.startswith("arr_")


def _fitting(group: list[ListedArray], part: ListedArray, named: bool) -> list[ListedArray]:
    """Returns the arrays of a group that could best be the labels of `part`."""
    split = choosing.split_of(part.full_name)
    own_split = [each for each in group if choosing.split_of(each.full_name) in (split, None)]
    group = own_split or (group if named else [])
    sure = [each for each in group if named or LABEL_WORDS & each.own_words]
    if len(sure) == 1:
        return sure  # if their count is wrong, the user must hear of it
    same_count = [each for each in sure or group if each.shape[:1] == part.shape[:1]]
    return [each for each in same_count if each.file == part.file] or same_count or sure


def _set_words(array: ListedArray) -> tuple[str, ...]:
    """Returns the words of an array's name, less those that tell samples from labels."""
    return tuple(word for word in words(array.full_name) if word not in _ROLES)


def _is_akin(labels: ListedArray, part: ListedArray) -> bool:
    """Returns whether two names are of one set, as labels.npy and train_photos.npy are."""
    theirs, ours = set(_set_words(labels)), set(_set_words(part))
    return theirs <= ours or ours <= theirs


def _sets(arrays: Sequence[ListedArray]) -> set[tuple[str, str, str]]:
    """Returns the distinct sets that the arrays make up, where numbered shards are one set."""
    return {
        (_SHARD_NUMBER.sub(r"\1#", stem(each.file)), each.file.suffix.lower(), each.key)
        for each in arrays
    }
