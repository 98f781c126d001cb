"""Text from a user's files and names, made safe to print. It imports nothing slow."""

import re

_IN_ASCII = {"±": "+-", "…": "...", "µ": "u"}


def plain(text: str) -> str:
    """On one line, with nothing that a terminal would obey."""
    return "".join(each if each.isprintable() else "?" for each in text)


def plain_lines(text: str) -> str:
    return "\n".join(map(plain, text.expandtabs(4).split("\n")))


def plain_paragraph(text: str) -> str:
    return plain(re.sub(r"[\t\n\r]", " ", text))


def encodable(text: str, encoding: str) -> str:
    """Done before the layout, since a spelling may be longer than its sign."""
    if text.isascii():
        return text
    for sign, spelled in _IN_ASCII.items():
        if not sign.encode(encoding, "ignore"):
            text = text.replace(sign, spelled)
    return text.encode(encoding, "replace").decode(encoding)
