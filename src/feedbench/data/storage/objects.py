"""Lists the objects that a URL names."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from feedbench.data.files import listing
from feedbench.data.storage import attempts, urls
from feedbench.data.storage.attempts import Missing, StorageError
from feedbench.data.storage.remote import RemoteFile
from feedbench.data.storage.stores import Store


class Prefix(NamedTuple):
    """Holds what is directly under a prefix, in order, without what is hidden."""

    url: str  # with no slash at its end
    folders: list[str]
    files: list[RemoteFile]


def at(url: str) -> RemoteFile | None:
    """Returns the object at a URL, or None for a prefix. It raises Missing if there is neither."""
    if urls.is_on_the_web(url) and urls.shown(url).endswith("/"):
        raise _not_listed(url)

    def request(store: Store) -> RemoteFile | None:
        info = store.fs.info(url)
        if info["size"] is None:
            raise StorageError(f"The server of {urls.shown(url)} gives no size. Copy it yourself.")
        return _file(store, url, info) if info["type"] == "file" else None

    return None if url.endswith("/") else attempts.made(url, request)


def under(url: str) -> Prefix:
    url = url.rstrip("/")

    def request(store: Store) -> Prefix:
        listed = Prefix(url, [], [])
        own = store.fs._strip_protocol(url)
        for info in sorted(store.fs.ls(url, detail=True), key=lambda each: each["name"]):
            name = info["name"].rstrip("/").rpartition("/")[2]
            if info["name"].rstrip("/") == own or _is_hidden(name):
                continue  # a console makes an empty object for a folder
            if info["type"] == "file":
                listed.files.append(_file(store, f"{url}/{name}", info))
            else:
                listed.folders.append(name)
        return listed

    if urls.is_on_the_web(url):
        raise _not_listed(url)
    return attempts.made(url, request)


def walk(top: Prefix) -> Iterator[RemoteFile]:
    """Yields the objects under a prefix at any depth, in the order in which a folder is read."""
    yield from top.files
    for name in top.folders:
        yield from walk(under(f"{top.url}/{name}"))


def matching(pattern: str) -> list[RemoteFile]:
    """Returns the objects that a pattern with *, ** or [] matches."""

    def request(store: Store) -> list[RemoteFile]:
        found = store.fs.glob(pattern, detail=True).items()
        return [
            _file(store, f"{urls.scheme_of(pattern)}://{name}", info)
            for name, info in found
            if info["type"] == "file" and not _is_hidden(name.rpartition("/")[2])
        ]

    if urls.is_on_the_web(pattern):
        raise _not_listed(pattern)
    with suppress(Missing):
        return attempts.made(pattern, request)
    return []


def _is_hidden(name: str) -> bool:
    return name[:1] in "." or name.lower() in listing.LITTER


def _file(store: Store, url: str, info: Mapping[str, Any]) -> RemoteFile:
    location = urls.shown(url)
    return RemoteFile(location, info["size"], store.version(info), "" if url == location else url)


def _not_listed(url: str) -> StorageError:
    return StorageError(
        f"{urls.shown(url)} needs a list of files, which a web server does not give. "
        "Name one file, or several with braces, as in train-{000..127}.tar."
    )
