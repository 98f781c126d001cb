"""Expands braces and wildcards, on a disk or in object storage."""

import glob
import os
from contextlib import suppress
from itertools import islice

from braceexpand import braceexpand

from feedbench.data import limits
from feedbench.data.storage import in_flight, objects, stores, urls
from feedbench.data.storage.attempts import Missing, StorageError
from feedbench.data.storage.file import File
from feedbench.data.storage.objects import Prefix
from feedbench.errors import FeedbenchError


def is_needed(text: str) -> bool:
    """Returns whether a text is a URL or a pattern. A path that exists is neither."""
    return bool(urls.scheme_of(text)) or (_is_pattern(text) and not os.path.lexists(text))


def named_by(text: str) -> list[File] | Prefix:
    """Returns the files that a pattern or a URL names, or else the prefix that it is."""
    if urls.scheme_of(text):
        stores.forget(text)  # so that nothing is known from an earlier listing
        try:  # as a name first, since an object may have a pattern's characters in its own
            if file := objects.at(text):
                return [file]
            if (prefix := objects.under(text)).files or prefix.folders:
                return prefix
            raise Missing(f"Nothing is under {urls.shown(text)}. Check the URL.")
        except StorageError as error:
            is_absent = isinstance(error, Missing) or urls.is_on_the_web(text)  # which may say 403
            if not (is_absent and _is_pattern(text)):
                raise
    with in_flight.Pool() as pool:
        found = pool.map(lambda member: _files(member, text), _members(text))
        return sorted(dict.fromkeys(file for files in found for file in files), key=str)


def _is_pattern(text: str) -> bool:
    return _has_wildcards(text) or _members(text) != [text]


def _has_wildcards(text: str) -> bool:
    return glob.has_magic(urls.shown(text))


def _members(text: str) -> list[str]:
    try:
        members = list(islice(braceexpand(text, escape=False), limits.BRACE_MEMBERS + 1))
    except ValueError:  # they are not balanced
        return [text]
    if len(members) > limits.BRACE_MEMBERS:
        raise FeedbenchError(
            f"{urls.shown(text)} names over {limits.BRACE_MEMBERS:,} files, the limit for braces. "
            "Name fewer."
        )
    return members


def _files(member: str, whole: str) -> list[File]:
    """Returns the files of one member of a brace pattern, which must have some."""
    files: list[File] = []
    if not urls.scheme_of(member):
        paths = [member] if os.path.lexists(member) else glob.iglob(member, recursive=True)  # noqa: PTH207
        files += (File.at(path) for path in paths if not os.path.isdir(path))  # noqa: PTH112
    elif _has_wildcards(member):
        files += objects.matching(member)
    else:
        with suppress(Missing):
            files += filter(None, [objects.at(member)])
    if not files:
        part = "" if member == whole else f", which is a part of {urls.shown(whole)}"
        raise FeedbenchError(f"No file matches {urls.shown(member)}{part}. Check the pattern.")
    return files
