"""Makes text from a user's files and names safe to print. It imports nothing slow."""

import os
import re
import shlex

_IN_ASCII = {"±": "+-", "…": "...", "µ": "u"}


def plain(text: str) -> str:
    """Returns the text on one line, with nothing that a terminal would obey."""
    return "".join(each if each.isprintable() else "?" for each in text)


def plain_lines(text: str) -> str:
    return "\n".join(map(plain, text.expandtabs(4).split("\n")))


def plain_paragraph(text: str) -> str:
    return plain(re.sub(r"[\t\n\r]", " ", text))


def encodable(text: str, encoding: str) -> str:
    """Spells out what an encoding lacks. Call it before the layout, since text may grow."""
    if text.isascii():
        return text
    for sign, spelled in _IN_ASCII.items():
        if not sign.encode(encoding, "ignore"):
            text = text.replace(sign, spelled)
    return text.encode(encoding, "replace").decode(encoding)


def quoted(word: str) -> str:
    """Returns a word as a shell must be given it, whatever bytes it holds."""
    if word.isprintable():
        return shlex.quote(word)
    spelled = (
        chr(byte) if 32 <= byte < 127 and byte not in b"'\\" else f"\\{byte:03o}"
        for byte in os.fsencode(word)
    )
    return f"$'{''.join(spelled)}'"
