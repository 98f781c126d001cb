"""Refuses folders that are parts of a set and not its classes, and masks among the images."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, permutations
from pathlib import Path

from feedbench.data.files.choosing import words
from feedbench.data.files.listing import some
from feedbench.errors import FeedbenchError

_PARTS = frozenset((
    *("image", "images", "img", "imgs", "jpegimages", "data", "input", "inputs"),
    *("part", "batch", "shard", "chunk", "fold"),
))  # fmt: skip
_TARGETS = frozenset((
    *("mask", "masks", "label", "labels", "annotation", "annotations", "target", "targets"),
    *("gt", "groundtruth", "truth", "seg", "segmentation", "segmentations", "trimaps", "depth"),
))  # fmt: skip
_VIEWS = _TARGETS | {"lr", "hr", "rgb", "ir", "nir", "infrared", "thermal", "flow", "normals"}
_SPLITS = frozenset(("train", "validation", "test"))
_MOST_PAIRED, _IMAGES_SEEN = 4, 1000


def require_none(root: Path, paths: Sequence[str], sizes: Mapping[str, int], others: int) -> None:
    """`sizes` has the number of images in each folder of `root`, in the order of `paths`, and
    `others` counts the files that are no images.
    """
    first = {
        name: paths[end - size : min(end, end - size + _IMAGES_SEEN)]
        for (name, size), end in zip(
            list(sizes.items())[:_MOST_PAIRED], accumulate(sizes.values()), strict=False
        )
    }
    if len(sizes) > 1 and (cause := _why_not_classes(sizes, first, others)):
        raise FeedbenchError(
            f"The folders in {root} do not look like classes: {cause}. Name the folder that holds "
            "the images; or, if they are classes, give --format class-folders."
        )
    for name, images in (first or {"": paths[:_IMAGES_SEEN]}).items():
        inside = [path.removeprefix(f"{root.absolute() / name}/") for path in images]
        if masks := _masks_among(inside, name) or _twins_among(inside):
            raise FeedbenchError(
                f"{root / name} seems to hold masks or copies among its images ({some(masks)}), "
                "which are not read. Name a folder with only images; or, to read every file as a "
                f"sample, give --format {'class-folders' if sizes else 'image-folder'}."
            )


def _why_not_classes(
    sizes: Mapping[str, int], first: Mapping[str, Sequence[str]], others: int
) -> str | None:
    if others >= sum(sizes.values()) and all(map(str.isdecimal, sizes)):
        return "each is numbered as a part of a set is, and has a file beside every image"
    named = {name: {word for word in words(name) if not word.isdecimal()} for name in sizes}
    if parts := [name for name, own in named.items() if own & _PARTS and own <= _PARTS | _SPLITS]:
        return f"{some([f'{name}/' for name in parts])} is named as a part of a set"
    views = {min(roles): name for name, own in named.items() if (roles := own & _VIEWS)}
    are_alike = len({sizes[name] for name in views.values()}) == 1
    if are_alike and len(views) > 1 and 2 * len(views) >= len(sizes):
        return f"{some([f'{name}/' for name in views.values()])} are named as views of one picture"
    for one, other in permutations(sizes, 2) if len(sizes) <= _MOST_PAIRED else ():
        # Beside nomask/, mask/ is a class.
        roles = {word for word in named[one] & _TARGETS if word not in other.lower()}
        is_target = roles and not named[other] & _TARGETS
        if sizes[one] == sizes[other] and (is_target or _are_twins(first[one], first[other])):
            return f"{one}/ has a file for each in {other}/, as masks do"
        if is_target and _are_named_after(first[one], first[other], {*words(f"{one} {other}")}):
            return f"the files in {one}/ are named after those in {other}/, as masks are"
    return None


def _masks_among(images: Sequence[str], folder: str) -> list[str]:
    """One photo of a mask is no mask: masks are many, and have the numbers of their images."""
    roles = _TARGETS - {*words(folder)}
    masks = [path for path in images if roles.intersection(words(path))]
    if 4 * len(masks) < len(images):
        return []
    others = {_numbers(path) for path in {*images} - {*masks}}
    return masks if 2 * sum(_numbers(path) in others for path in masks) >= len(masks) else []


def _twins_among(images: Sequence[str]) -> list[str]:
    """All but one with each name, if nearly every name comes with two suffixes."""
    one_of_each = {path.rpartition(".")[0]: path for path in reversed(images)}
    twins = sorted({*images} - {*one_of_each.values()})
    return twins if len(twins) >= 0.9 * len(one_of_each) > 2 else []


def _numbers(path: str) -> tuple[str, ...]:
    return tuple(filter(str.isdecimal, words(Path(path).stem)))


def _are_named_after(masks: Sequence[str], images: Sequence[str], ignored: set[str]) -> bool:
    """Whether the names of most start as one of the images' does, as 7_color.png for 7.jpg."""
    ignored = ignored | _PARTS | _TARGETS

    def own(path: str) -> tuple[str, ...]:
        return tuple(word for word in words(Path(path).stem) if word not in ignored)

    known = {*map(own, images)}
    paired = sum(any(w[: n + 1] in known for n in range(len(w))) for w in map(own, masks))
    return 2 * paired > len(masks)


def _are_twins(ones: Sequence[str], others: Sequence[str]) -> bool:
    """Whether they have the same names, and never the same suffix."""
    pairs = zip(map(Path, ones), map(Path, others), strict=True)
    return len(ones) > 1 and all(a.stem == b.stem and a.suffix != b.suffix for a, b in pairs)
