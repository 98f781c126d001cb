"""Numbers a held-out split in object storage as its training split is, or says why not."""

from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from feedbench.data import numbering, registry
from feedbench.data.files import choosing, listing, training_split
from feedbench.data.found import Hints
from feedbench.data.gathering import in_place, patterns, shards
from feedbench.data.source import Data
from feedbench.data.storage import objects
from feedbench.data.storage.attempts import StorageError
from feedbench.data.storage.file import File
from feedbench.data.storage.objects import Prefix
from feedbench.errors import FeedbenchError


def numbered(source: Data, named: list[File] | Prefix, hints: Hints) -> tuple[Data, Data | None]:
    """Returns the samples, and the training split if they are numbered as that one is."""
    if isinstance(named, Prefix):
        place = named.url
    else:
        place = str(choosing.preferred([*filter(shards.may_be_data, named)] or named, str)[0])
    if split := _training_of(place, replace(hints, format=source.found.format)):
        url, own = split
        try:
            training = in_place.read(patterns.named_by(url), url, own)
            return numbering.renumber(training, source, Path(source.origin), hints), training
        except StorageError:
            raise
        except FeedbenchError:
            why = f"{url} is not read where it is. To number them alike, copy both to one folder"
    elif training_split.is_held_out(place):
        why = "none could be found beside it"
    else:
        return source, None
    note = f"This split is numbered alone, and not as its training split is, since {why}."
    return replace(source, found=source.found.noting([note])), None


def _training_of(url: str, hints: Hints) -> tuple[str, Hints] | None:
    @cache
    def entries(folder: Path) -> list[tuple[str, bool]]:
        with suppress(StorageError):  # often one may not list what is above one's own data
            if folder.name:
                _, folders, files = objects.under(f"{scheme}:/{folder}")
                return [(file.name, False) for file in files] + [(name, True) for name in folders]
        return []

    scheme, _, key = url.partition("://")
    keys_name_splits = registry.load(hints.format or "").keys_name_splits
    found = training_split.find(listing.stored_folder(key, entries), hints, keys_name_splits)
    return (f"{scheme}:/{found[0]}", found[1]) if found else None
