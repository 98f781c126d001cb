"""Tells a URL from a path, and spells it without what may be a credential."""

import re

_SCHEME = re.compile(r"([A-Za-z][A-Za-z\d+]+)://")


def scheme_of(text: object) -> str | None:
    """Returns a URL's scheme, such as "s3", or None for a path."""
    found = _SCHEME.match(text) if isinstance(text, str) else None
    return found[1] if found else None


def is_on_the_web(url: str) -> bool:
    return scheme_of(url) in ("http", "https")


def shown(url: str) -> str:
    """Returns a URL without its user, its password and its query."""
    if is_on_the_web(url):
        url = url.partition("?")[0]
    return re.sub(r"(?<=://)([^/]*|[^/:]+:(?!\d+/)[^@]*)@", "", url, count=1)
