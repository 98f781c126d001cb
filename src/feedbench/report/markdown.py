"""A Page as GitHub's Markdown, for a pull request. It has no charts."""

import re
from collections.abc import Iterator, Sequence

from feedbench.report import page as document
from feedbench.report.page import Block, Page
from feedbench.report.printable import plain_lines, plain_paragraph

# An underscore inside a word is no emphasis. The last two would make a link.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.I)
_STARTS_A_BLOCK = re.compile(r"^(\d+(?=[.)](?: |$))|(?=[-+=]))")
# GitHub finds mentions, references and emoji after it has read the backslashes.
_CALLS = re.compile(r"(?<=[@#])(?=\w)|(?<=:)(?=[a-z_]+:)")


def whole(page: Page) -> str:
    parts = [f"### {_text(page.title)}", *(f"**{_text(line)}**" for line in page.conclusion)]
    parts += [f"> {_text(page.caution)}"] if page.caution else []
    parts += [_text(page.setting)] if page.setting else []
    for section in page.filled_sections():
        if not (blocks := [text for block in section.blocks for text in _block(block)]):
            continue
        if section.is_key:
            parts += [f"#### {section.title}", *blocks]
        else:
            parts += [f"<details><summary>{section.title}</summary>", *blocks, "</details>"]
    return "\n\n".join(parts) + "\n"


def _block(block: Block) -> Iterator[str]:
    match block:
        case document.Paragraph(text):
            yield _text(text)
        case document.Bullets(items):
            yield "\n".join(f"- {_text(item)}" for item in items)
        case document.Facts(pairs):
            lines = (f"{name}: {value}" if name else value for name, value in pairs)
            yield "\n".join(f"- {_text(line)}" for line in lines)
        case document.Code(text):
            fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
            yield "\n".join([fence, plain_lines(text), fence])
        case document.Finding(title, evidence, fix, side_effects):
            effects = f" Side effects: {_text(side_effects)}" if side_effects else ""
            yield f"**{_text(title)}**\\\n{_text(evidence)} Fix: {_text(fix)}{effects}"
        case document.Table(headings, are_figures, rows):
            rule = "|".join("--:" if is_figure else "---" for is_figure in are_figures)
            yield "\n".join([_line(headings), f"|{rule}|", *map(_line, rows)])


def _line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(map(_inline, cells))} |"


def _text(text: str) -> str:
    return _STARTS_A_BLOCK.sub(r"\1\\", _inline(text))


def _inline(text: str) -> str:
    return _CALLS.sub("\u2060", _MARKUP.sub(r"\\\g<0>", plain_paragraph(text).strip()))
