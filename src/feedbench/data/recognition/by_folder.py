"""Decides which format a folder is in, and which of its contents are strays.

A manifest or a container of samples outranks images, which outrank text. Where two things could
each be the data, the user is asked.
"""

from collections import defaultdict

from feedbench.data.files import listing
from feedbench.data.files.choosing import SIDECAR_BYTES
from feedbench.data.files.listing import FEW_IMAGES, Listing, some
from feedbench.data.found import Hints
from feedbench.data.recognition import evidence, last_choices, refusals
from feedbench.data.recognition.evidence import CONTAINERS, MANIFESTS, TEXTS, Choice, Evidence
from feedbench.errors import FeedbenchError

_MOST_FOLDERS, _DEEPEST = 12, 3


def of_folder(folder: Listing, hints: Hints, depth: int = 0) -> Choice:
    seen = evidence.of(folder, hints)
    choice = _declared(folder, seen)
    if choice is None:
        inner = _in_folders(folder, seen, hints, depth)
        choice = _images(folder, seen, inner) or _inner_or_text(folder, seen, inner, hints)
    own = "corpus" if choice.format == "class-files" else choice.format  # its reader chooses
    strays = [name for kind, names in seen.doubtful.items() if kind != own for name in names]
    strays += seen.files("tar", "zip", "archive")
    if strays and choice.images is None:  # the reader of images has its own note
        return choice.noting(f"Passed over {some(strays)}.")
    return choice


def _declared(folder: Listing, seen: Evidence) -> Choice | None:
    """By a file whose contents leave no doubt of its format."""
    formats = seen.among(*MANIFESTS) or seen.among(*CONTAINERS)
    rivals = {kind: seen.kinds[kind] for kind in formats}
    if formats and formats[0] in CONTAINERS and seen.images > FEW_IMAGES:
        rivals |= _as_images(folder, seen)
    if len(rivals) > 1:
        raise refusals.several(folder, rivals)
    if formats == ["torch-rnn"] and (texts := seen.files("corpus")):
        note = f"Took torch-rnn's files, not {some(texts)}; name that to read it as plain text."
        return Choice("torch-rnn", folder.path, (note,))
    if formats:
        name, *more = seen.kinds[formats[0]]
        # Readers look through a folder by name, so they are led to a file whose name misleads.
        is_misnamed = formats[0] in ("hdf5", "npy", "webdataset") and not more
        is_misnamed = is_misnamed and not listing.CONTAINER_NAME.search(name.lower())
        return Choice(formats[0], folder.path / name if is_misnamed else folder.path)
    rest = [each for each in seen.below.values() if not each["transcripts"]]
    other_data = any(each["containers"] or each["images"] > FEW_IMAGES for each in rest)
    if len(rest) < len(seen.below) and not other_data:
        return Choice("librispeech", folder.path)
    return None


def _in_folders(folder: Listing, seen: Evidence, hints: Hints, depth: int) -> dict[str, Choice]:
    """The data other than images in each folder, or only in those for training."""
    names = [name for name, below in seen.below.items() if below["images"] <= 1]
    if seen.images > 1 or seen.bytes_of(*TEXTS) > SIDECAR_BYTES:
        names = [n for n in names if seen.below[n]["containers"] or seen.below[n]["clips"]]
    names = [name for name in names if listing.is_training(name)] or names
    choices = {}
    for name in names[:_MOST_FOLDERS] if depth < _DEEPEST else []:
        if folder.path.resolve().is_relative_to((folder.path / name).resolve()):
            continue
        try:
            choices[name] = of_folder(listing.of(folder.path / name), hints, depth + 1)
        except refusals.Nothing as nothing:
            seen.empty_because.append(nothing)
        except FeedbenchError as error:
            seen.errors.append(error)
    choices = {name: choice for name, choice in choices.items() if choice.images is None}
    sure = {name: choice for name, choice in choices.items() if not choice.is_last_resort}
    return sure if sure or seen.images > 1 or seen.among(*TEXTS) else choices


def _images(folder: Listing, seen: Evidence, inner: dict[str, Choice]) -> Choice | None:
    declared = {n: each for n, each in inner.items() if each.format in (*MANIFESTS, *CONTAINERS)}
    if declared and seen.images > FEW_IMAGES:
        raise refusals.several(folder, _as_images(folder, seen) | _by_format(declared))
    if not seen.images or declared or seen.images <= min(FEW_IMAGES, seen.clips - 1):
        return None
    in_classes = sum(bool(below["images"]) for below in seen.below.values()) > 1
    if (
        seen.images <= FEW_IMAGES
        and not in_classes
        and not seen.names_an_image(*seen.files(*TEXTS))
    ):
        if seen.images == 1 and (inner or seen.among(*TEXTS)):
            return None
        if "text-table" in seen.kinds or seen.bytes_of("corpus") > SIDECAR_BYTES:
            texts = {kind: seen.kinds[kind] for kind in seen.among(*TEXTS)}
            raise refusals.several(folder, texts | _as_images(folder, seen))
    return Choice("class-folders", folder.path, images=folder)


def _inner_or_text(
    folder: Listing, seen: Evidence, inner: dict[str, Choice], hints: Hints
) -> Choice:
    if seen.among(*TEXTS):
        inner = {
            name: each
            for name, each in inner.items()
            if each.format in (*MANIFESTS, *CONTAINERS) or listing.is_training(name)
        }
    has_text = seen.bytes_of(*TEXTS) > SIDECAR_BYTES
    if seen.errors and not has_text:
        raise seen.errors[0]
    has_audio = seen.clips > (FEW_IMAGES if has_text else 0)
    if has_audio and not any(each.format in MANIFESTS for each in inner.values()):
        raise refusals.no_manifest(folder)
    rivals = _by_format(inner)
    if has_text and rivals.keys() & {"npy", "hdf5"}:  # which may have been made from the text
        rivals |= {kind: seen.kinds[kind] for kind in seen.among(*TEXTS)}
    if len(inner) > 1 and rivals.keys() <= {"class-files", "corpus"}:
        raise refusals.folders_of_text(folder, list(inner))
    if len(inner) > 1 or len(rivals) > 1:
        raise refusals.several(folder, rivals)
    for name, choice in inner.items():
        beside = [*(f"{each}/" for each in folder.folders if each != name), *seen.files(*TEXTS)]
        return choice.noting(f"Read {name}/{f', and passed over {some(beside)}' * bool(beside)}.")
    return last_choices.text(seen, hints) or last_choices.doubtful(seen)


def _as_images(folder: Listing, seen: Evidence) -> dict[str, list[str]]:
    if len(folder.images) * 2 > seen.images:
        return {"image-folder": [f"{next(iter(folder.images))} and others"]}
    return {"class-folders": [f"{name}/" for name, below in seen.below.items() if below["images"]]}


def _by_format(inner: dict[str, Choice]) -> dict[str, list[str]]:
    names = defaultdict(list)
    for name, choice in inner.items():
        names[choice.format].append(f"{name}/")
    return names
