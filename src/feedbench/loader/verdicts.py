"""What a loader has found out about each way, and the text that tells the user."""

import textwrap
from typing import NamedTuple

GATHER, IMAGES, IN_FLIGHT, CACHE = WAYS = "gather", "images", "in-flight", "cache"
_TITLES = {
    GATHER: "One gather",
    IMAGES: "Images in one pass",
    IN_FLIGHT: "Requests in flight",
    CACHE: "Cache",
}
_WIDTH = 100


class Verdict(NamedTuple):
    is_used: bool
    text: str  # whole sentences: what is done, or why not
    is_final: bool = False  # a refusal that no later look and no other worker may undo
    is_exact: bool = False  # all resizing of images is left to Pillow
    decodes: bool = False  # the loader decodes the images, and not the dataset


Verdicts = dict[str, Verdict]  # by the way's name; one that is absent has yet to look


def used(verdicts: Verdicts) -> tuple[str, ...]:
    return tuple(way for way in WAYS if way in verdicts and verdicts[way].is_used)


def is_refused(verdicts: Verdicts, way: str) -> bool:
    return way in verdicts and not verdicts[way].is_used


def is_final(verdicts: Verdicts, way: str) -> bool:
    return way in verdicts and verdicts[way].is_final


def explanation(heading: str, verdicts: Verdicts) -> str:
    """Returns a paragraph for each way that is used, and then one for each that is not."""
    lines = textwrap.wrap(heading, _WIDTH)
    for way in sorted(filter(verdicts.get, WAYS), key=lambda way: not verdicts[way].is_used):
        is_used, text, *_ = verdicts[way]
        paragraph = f"- {_TITLES[way]}: {'yes' if is_used else 'no'}. {text}"
        lines += textwrap.wrap(paragraph, _WIDTH, subsequent_indent="  ")
    return "\n".join(lines)
