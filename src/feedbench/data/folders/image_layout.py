"""Finds where the images or their class folders start: under train/, or inside a wrapper."""

from collections.abc import Iterator
from itertools import islice

from feedbench.data.files import listing
from feedbench.data.files.listing import FEW_IMAGES, Listing, some
from feedbench.errors import FeedbenchError

_NOT_CLASSES = ("images", "image", "imgs", "img", "photos", "data", "jpg", "png", "jpegimages")
_DEEPEST, _FOLDERS_SEEN = 6, 8


def way_down(top: Listing, are_classes: bool) -> tuple[list[Listing], list[str]]:
    """The folders from `top` to that one, and notes. `are_classes` settles names like splits'."""
    way, root, beside = [top], top, list[str]()
    for _ in range(_DEEPEST):
        if (inner := _inner(root, are_classes)) is None:
            break
        above = root.path.relative_to(top.path)
        beside += (f"{above / name}/" for name in root.folders if name != inner.path.name)
        beside += (str(above / name) for name in root.images)
        way.append(root := inner)
    if root is top:
        return way, []
    passed = f", and passed over {some(beside)}" if beside else ""
    return way, [f"Read {root.path.relative_to(top.path)}/{passed}."]


def _inner(folder: Listing, are_classes: bool) -> Listing | None:
    if len(folder.images) > FEW_IMAGES:
        return None
    filled = list(islice(_with_images(folder), _FOLDERS_SEEN))
    if len(filled) == 1 and not folder.path.resolve().is_relative_to(
        (only := folder.path / filled[0]).resolve()
    ):
        if (seen := listing.peek(only))["images"] <= len(folder.images):
            return None
        if listing.is_split(only.name) or only.name.lower() in _NOT_CLASSES:
            return listing.of(only)
        if seen["loose images"] > FEW_IMAGES:
            return None
        inner = listing.of(only)
        is_wrapper = _has_classes(inner) or (len(inner.folders) == 1 and not inner.images)
        return inner if is_wrapper else None
    training = [name for name in folder.folders if listing.is_training(name)]
    training = [name for name in training if name.lower() == "train"] or training
    if filled and all(map(listing.is_split, filled)):
        if len(training) == 1 and training[0] in filled:
            return listing.of(folder.path / training[0])
        if are_classes:
            return None
        raise FeedbenchError(
            f"{folder.path} holds several sets of images ({some(filled)}). Name one of them, "
            "or give --format class-folders if they are classes."
        )
    if len(training) != 1:
        return None
    # A train is also a thing to photograph, so the name alone does not make it a split.
    inner = listing.of(folder.path / training[0])
    held_out = len(filled) < _FOLDERS_SEEN and sum(map(listing.is_split, filled)) > 1
    return inner if _has_classes(inner) or held_out else None


def _has_classes(folder: Listing) -> bool:
    return len(folder.images) <= FEW_IMAGES and len(list(islice(_with_images(folder), 2))) == 2


def _with_images(folder: Listing) -> Iterator[str]:
    return (name for name in folder.folders if listing.peek(folder.path / name)["images"])
