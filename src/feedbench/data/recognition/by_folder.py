"""Decides which format a folder is in, and which of its contents are strays.

A manifest or a container of samples outranks images and clips, which outrank text. Where two
things could each be the data, the user is asked.
"""

from collections import defaultdict
from itertools import islice

from feedbench.data import registry
from feedbench.data.files import listing, streams
from feedbench.data.files.choosing import SIDECAR_BYTES
from feedbench.data.files.listing import FEW_IMAGES, Listing, some
from feedbench.data.found import Hints
from feedbench.data.recognition import by_texts, refusals
from feedbench.data.recognition.contents import FolderContents, FormatChoice
from feedbench.data.registry import Precedence
from feedbench.errors import FeedbenchError

Subfolders = dict[str, FormatChoice]  # the data in each, by its name
_MOST_FOLDERS, _DEEPEST = 12, 3


def choose(folder: Listing, hints: Hints, depth: int = 0) -> FormatChoice:
    """Returns a folder's format, and the path that its reader is to be given."""
    seen = FolderContents(folder, hints)
    choice = _declared(folder, seen)
    if choice is None:
        inner = _in_folders(folder, seen, depth)
        choice = _images(folder, seen, inner) or _inner_or_text(folder, seen, inner)
    own = "corpus" if choice.format == "class-files" else choice.format  # its reader chooses
    strays = [name for kind, names in seen.doubtful.items() if kind != own for name in names]
    strays += seen.files("tar", "zip", "archive")
    if strays and choice.images is None and choice.format != "text-lines":  # which name their own
        return choice.noting(f"Passed over {some(strays)}.")
    return choice


def _declared(folder: Listing, seen: FolderContents) -> FormatChoice | None:
    """Returns the format of a manifest or a container in the folder, if it has one."""
    rivals = seen.ranked(Precedence.MANIFEST)
    if not rivals and (rivals := seen.ranked(Precedence.CONTAINER)) and seen.images > FEW_IMAGES:
        rivals |= _as_images(folder, seen)
    if len(rivals) > 1:
        raise refusals.ambiguous(folder, rivals)
    for format, (name, *more) in rivals.items():
        is_misnamed = not more and not registry.container_names().search(name.lower())
        needs_leading = is_misnamed and registry.load(format).chooses_by_name
        choice = FormatChoice(format, folder.path / name if needs_leading else folder.path)
        if (texts := seen.files("corpus")) and not seen.hints.label_key:
            return choice.noting(f"Passed over {some(texts)}; name a text to read it instead.")
        return choice
    for format in registry.nested_names():
        rest = [each for each in seen.below.values() if not each[format]]
        other_data = any(each["containers"] or each["images"] > FEW_IMAGES for each in rest)
        if len(rest) < len(seen.below) and not other_data:
            return FormatChoice(format, folder.path)
    return None


def _in_folders(folder: Listing, seen: FolderContents, depth: int) -> Subfolders:
    """Returns the data other than images in each subfolder, or only in those for training."""
    names = [name for name, below in seen.below.items() if below["images"] <= 1]
    if seen.images > 1 or seen.has_much_text:
        names = [n for n in names if seen.below[n]["containers"] or seen.below[n]["clips"]]
    names = [name for name in names if listing.is_training(name)] or names
    choices = {}
    for name in names[:_MOST_FOLDERS] if depth < _DEEPEST else []:
        if folder.path.resolve().is_relative_to((folder.path / name).resolve()):
            continue
        try:
            choices[name] = choose(listing.of(folder.path / name), seen.hints, depth + 1)
        except refusals.NoData as nothing:
            seen.empty_because.append(nothing)
        except FeedbenchError as error:
            if seen.below[name]["clips"] or seen.clips <= FEW_IMAGES:  # or it is only about them
                seen.errors.append(error)
    choices = {name: choice for name, choice in choices.items() if choice.images is None}
    sure = {name: choice for name, choice in choices.items() if not choice.is_last_resort}
    return sure if sure or seen.images + seen.clips > 1 or seen.texts else choices


def _images(folder: Listing, seen: FolderContents, inner: Subfolders) -> FormatChoice | None:
    """Returns the images as the data, unless they only illustrate something else."""
    declared = {n: each for n, each in inner.items() if each.is_declared}
    if declared and seen.images > FEW_IMAGES:
        raise refusals.ambiguous(folder, _as_images(folder, seen) | _by_format(declared))
    if not seen.images or declared or seen.images <= min(FEW_IMAGES, seen.clips - 1):
        return None
    if listing.are_mostly_clips(seen.images, seen.clips):
        raise FeedbenchError(
            f"{folder.path} holds both images and clips. Name a folder with one kind; or give "
            "--format image-folder, audio-folder, or class-folders for the commoner kind."
        )
    in_classes = sum(bool(below["images"]) for below in seen.below.values()) > 1
    starts = (streams.unpacked_head(folder.path / name) for name in seen.text_files)
    if not (seen.images > FEW_IMAGES or in_classes or any(map(listing.names_an_image, starts))):
        if seen.images == 1 and (inner or seen.texts):
            return None
        if "text-table" in seen.kinds or seen.size(*seen.files("corpus")) > SIDECAR_BYTES:
            raise refusals.ambiguous(folder, seen.texts | _as_images(folder, seen))
    return FormatChoice("class-folders", folder.path, images=folder)


def _inner_or_text(folder: Listing, seen: FolderContents, inner: Subfolders) -> FormatChoice:
    """Returns the data in the one subfolder that has any, or else the folder's own texts."""
    if seen.texts:
        inner = {n: each for n, each in inner.items() if each.is_declared or listing.is_training(n)}
    has_text = seen.has_much_text
    if seen.errors and not has_text:
        raise seen.errors[0]
    has_audio = seen.clips > (FEW_IMAGES if has_text else 0)
    rivals = _by_format(inner)
    if has_audio and rivals.keys().isdisjoint(registry.of_precedence(Precedence.MANIFEST)):
        if declared := {n: each for n, each in inner.items() if each.is_declared}:
            with_clips = [f"{name}/" for name, below in seen.below.items() if below["clips"]]
            clips = {"audio-folder": with_clips or [*islice(folder.clips, 4)]}
            raise refusals.ambiguous(folder, clips | _by_format(declared))
        return FormatChoice("class-folders", folder.path, images=folder)
    if has_text and any(registry.load(format).may_encode_text for format in rivals):
        rivals |= seen.texts
    if len(inner) > 1 and rivals.keys() <= {"class-files", "corpus"}:
        raise FeedbenchError(
            f"{folder.path} holds several folders of text ({some([*inner])}). If each is a "
            "dataset, name one. If each is a class, join their samples in a CSV of text and label."
        )
    if len(inner) > 1 or len(rivals) > 1:
        raise refusals.ambiguous(folder, rivals)
    for name, choice in inner.items():
        beside = [*(f"{each}/" for each in folder.folders if each != name), *seen.text_files]
        passed = f", and passed over {some(beside)}" if beside else ""
        return choice.noting(f"Read {name}/{passed}.")
    return by_texts.choose(seen) or _last_resort(seen)


def _last_resort(seen: FolderContents) -> FormatChoice:
    """Takes what looked like a stray for the data, since there is nothing else."""
    texts = sorted(registry.of_precedence(Precedence.TEXT), key=lambda name: name == "corpus")
    formats = [*reversed(registry.of_precedence(Precedence.CONTAINER))]
    formats += [*registry.of_precedence(Precedence.MANIFEST), *texts]
    kinds = [kind for kind in formats if kind in seen.doubtful]
    has_a_cause = seen.kinds.keys() - {"unknown", "empty", "json", "log"}
    if kinds and not (has_a_cause and kinds[0] == "corpus"):
        return FormatChoice(kinds[0], seen.folder.path, is_last_resort=True)
    if seen.empty_because and not seen.kinds:
        raise seen.empty_because[0]
    raise refusals.of_folder(seen.folder, seen.kinds)


def _as_images(folder: Listing, seen: FolderContents) -> dict[str, list[str]]:
    if len(folder.images) * 2 > seen.images:
        return {"image-folder": [f"{next(iter(folder.images))} and others"]}
    return {"class-folders": [f"{name}/" for name, below in seen.below.items() if below["images"]]}


def _by_format(inner: Subfolders) -> dict[str, list[str]]:
    names = defaultdict(list)
    for name, choice in inner.items():
        names[choice.format].append(f"{name}/")
    return names
