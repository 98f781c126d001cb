"""Looks for signs that the folders of images or clips are parts of a set or masks, not classes."""

from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate, permutations
from pathlib import Path

from feedbench.data.files import masks
from feedbench.data.files.choosing import words
from feedbench.data.files.listing import some
from feedbench.data.files.masks import PARTS, SPLITS, TARGETS
from feedbench.errors import FeedbenchError

_VIEWS = TARGETS | {"lr", "hr", "rgb", "ir", "nir", "infrared", "thermal", "flow", "normals"}
_MOST_PAIRED, _IMAGES_SEEN = 4, 1000


def are_parts(folders: Collection[str]) -> bool:
    """Returns whether folders are numbered parts of one set, as fold1/ or x_images_part_1/ are."""
    own, *others = {frozenset(masks.plain_words(name)) for name in folders} or [frozenset()]
    return len(folders) > 1 and not others and len(own & PARTS) >= min(2, len(own) or 1)


def require_classes(
    root: Path, paths: Sequence[str], sizes: Mapping[str, int], others: int
) -> None:
    """Refuses folders that may be parts of a set or masks, and what may be masks among the files.

    `sizes` has the number of samples in each folder of `root`, in the order of `paths`, and
    `others` counts the files that are no samples.
    """
    ends = zip(list(sizes.items())[:_MOST_PAIRED], accumulate(sizes.values()), strict=False)
    first = {n: paths[end - size : min(end, end - size + _IMAGES_SEEN)] for (n, size), end in ends}
    for name, images in (first or {"": paths[:_IMAGES_SEEN]}).items():
        inside = [path.removeprefix(f"{root.absolute() / name}/") for path in images]
        if doubtful := _masks_among(inside, name) or _twins_among(inside):
            flat = "image-folder (audio-folder for clips)"
            raise FeedbenchError(
                f"{root / name} seems to hold masks or copies among its samples "
                f"({some(doubtful)}), which are not read. Name a folder without them; or, to read "
                f"every file as a sample, give --format {'class-folders' if sizes else flat}."
            )
    if len(sizes) > 1 and (cause := _why_not_classes(sizes, first, others)):
        raise FeedbenchError(
            f"The folders in {root} do not look like classes: {cause}. Name the folder that holds "
            "the samples; or, if they are classes, give --format class-folders."
        )


def _why_not_classes(
    sizes: Mapping[str, int], first: Mapping[str, Sequence[str]], others: int
) -> str | None:
    if others >= sum(sizes.values()) and all(map(str.isdecimal, sizes)):
        return "each is numbered as a part of a set is, and has a file beside every image"
    named = {name: masks.plain_words(name) for name in sizes}
    if parts := [name for name, own in named.items() if own & PARTS and own <= PARTS | SPLITS]:
        return f"{some([f'{name}/' for name in parts])} is named as a part of a set"
    views = {min(roles): name for name, own in named.items() if (roles := own & _VIEWS)}
    are_alike = len({sizes[name] for name in views.values()}) == 1
    if are_alike and len(views) > 1 and 2 * len(views) >= len(sizes):
        return f"{some([f'{name}/' for name in views.values()])} are named as views of one picture"
    for one, other in permutations(sizes, 2) if len(sizes) <= _MOST_PAIRED else ():
        # Beside nomask/, mask/ is a class.
        roles = {word for word in named[one] & TARGETS if word not in other.lower()}
        is_target = roles and not named[other] & TARGETS
        if sizes[one] == sizes[other] and (is_target or _are_twins(first[one], first[other])):
            return f"{one}/ has a file for each in {other}/, as masks do"
        paired = masks.named_after(first[one], first[other], words(f"{one} {other}"))
        if is_target and 2 * paired > len(first[one]):
            return f"the files in {one}/ are named after those in {other}/, as masks are"
    return None


def _masks_among(images: Sequence[str], folder: str) -> list[str]:
    """Returns the images that seem to be masks of the others."""
    # One photo of a mask is no mask: masks are many, and have the numbers of their images.
    roles = TARGETS - {*words(folder)}
    named = [path for path in images if roles.intersection(words(path))]
    if 4 * len(named) < len(images):
        return []
    others = {_numbers(path) for path in {*images} - {*named}}
    return named if 2 * sum(_numbers(path) in others for path in named) >= len(named) else []


def _twins_among(images: Sequence[str]) -> list[str]:
    """Returns all but one image of each name, if nearly every name comes with two suffixes."""
    one_of_each = {path.rpartition(".")[0]: path for path in reversed(images)}
    twins = sorted({*images} - {*one_of_each.values()})
    return twins if len(twins) >= 0.9 * len(one_of_each) > 2 else []


def _numbers(path: str) -> tuple[str, ...]:
    return tuple(filter(str.isdecimal, words(Path(path).stem)))


def _are_twins(ones: Sequence[str], others: Sequence[str]) -> bool:
    """Returns whether two lists of files have the same names, and never the same suffix."""
    pairs = zip(map(Path, ones), map(Path, others), strict=True)
    return len(ones) > 1 and all(a.stem == b.stem and a.suffix != b.suffix for a, b in pairs)
