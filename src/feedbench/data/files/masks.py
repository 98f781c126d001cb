"""Tells masks from the images that they annotate, where their names leave no doubt."""

import re
from collections.abc import Iterable

from feedbench.data.files import listing
from feedbench.data.files.choosing import words
from feedbench.data.files.listing import FEW_IMAGES, Listing

PARTS = frozenset((
    *("image", "images", "img", "imgs", "jpegimages", "data", "input", "inputs"),
    *("part", "batch", "shard", "chunk", "fold"),
))  # fmt: skip
TARGETS = frozenset((
    *("mask", "masks", "label", "labels", "annotation", "annotations", "target", "targets"),
    *("gt", "groundtruth", "truth", "seg", "segmentation", "segmentations", "depth"),
    *("trimap", "trimaps"),
))  # fmt: skip
SPLITS = frozenset(("train", "validation", "test"))
# Words that say nothing of what a picture shows, as in leftImg8bit and SegmentationClass.
_OF_IMAGES = PARTS | SPLITS | {"photo", "photos", "frames", "rgb", "sat", "left", "bit"}
_OF_MASKS = _OF_IMAGES | TARGETS | {"ground", "class", "object", "fine", "coarse", "semantic"}
_MAY_BE_ONE = re.compile("|".join(TARGETS))


def plain_words(name: str) -> set[str]:
    return {word for word in words(name) if not word.isdecimal()}


def folders_in(listed: Listing) -> list[str]:
    """Returns the folders of masks, if the others have names such as images/, and no class's."""
    own = {name: plain_words(name) for name in listed.folders}
    named = [name for name in own if own[name] & TARGETS and own[name] <= _OF_MASKS]
    if not (named := [name for name in named if _has_images(listed, name)]):
        return []
    rest = [name for name in own if name not in named and _has_images(listed, name)]
    if not rest or not all(own[name] and own[name] <= _OF_IMAGES for name in rest):
        return []
    if any(own[name] & PARTS for name in rest):
        return named
    # Trains and targets could be classes, so the files must pair up too, unless they lie deeper.
    masks, images = (
        [file for name in names for file in listing.of(listed.path / name).images]
        for names in (named, rest)
    )
    return named if 2 * named_after(masks, images) >= len(masks) else []


def files_in(listed: Listing, above: str) -> set[str]:
    """Returns the masks among a folder's images, as 7_mask.png is beside 7.jpg or img_7.jpg.

    `above` has the folder's path within the data, since every file of a class may bear its name.
    """
    roles = TARGETS.difference(words(above))
    hits = (name for name in listed.images if _MAY_BE_ONE.search(name.lower()))
    if not (named := {name for name in hits if roles.intersection(words(name))}):
        return named
    paired = named_after(named, (name for name in listed.images if name not in named))
    are_many = paired > FEW_IMAGES or 4 * len(named) >= len(listed.images)
    return named if are_many and 2 * paired > len(named) else set()


def named_after(masks: Iterable[str], images: Iterable[str], ignored: Iterable[str] = ()) -> int:
    """Counts the masks whose names start as an image's does, as 7_color.png for 7.jpg."""
    ignored = _OF_MASKS.union(ignored)

    def own(path: str) -> tuple[str, ...]:
        stem = path.rpartition("/")[2].rpartition(".")[0]
        return tuple(word for word in words(stem) if word not in ignored)

    known = {*map(own, images)}
    return sum(any(each[: n + 1] in known for n in range(len(each))) for each in map(own, masks))


def _has_images(listed: Listing, name: str) -> bool:
    return bool(listing.peek(listed.path / name)["images"])
