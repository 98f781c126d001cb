"""Renders a Page as GitHub's Markdown, for a pull request. It has no charts."""

import re
from collections.abc import Iterator, Sequence

from feedbench.report.page import Block, Bullets, Code, Facts, Findings, Page, Paragraph
from feedbench.report.printable import plain_lines, plain_paragraph
from feedbench.report.table import Table

# An underscore inside a word is no emphasis. The last two would make a link.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.I)
_STARTS_A_BLOCK = re.compile(r"^(\d+(?=[.)](?: |$))|(?=[-+=]))")
# GitHub finds mentions, references and emoji after it has read the backslashes.
_CALLS = re.compile(r"(?<=[@#])(?=\w)|(?<=:)(?=[a-z_]+:)")


def whole(page: Page) -> str:
    parts = [f"### {_text(page.title)}", *(f"**{_text(line)}**" for line in page.conclusion)]
    parts += [f"> {_text(page.caution)}"] if page.caution else []
    parts += [_text(" ".join(page.setting))] if page.setting else []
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
        case Paragraph(text):
            yield _text(text)
        case Bullets(items):
            yield "\n".join(f"- {_text(item)}" for item in items)
        case Facts(pairs):
            lines = (f"{name}: {value}" if name else value for name, value in pairs)
            yield "\n".join(f"- {_text(line)}" for line in lines)
        case Code(text):
            fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
            yield "\n".join([fence, plain_lines(text), fence])
        case Findings():
            for heading, each in block.headed():
                effects = f" Side effects: {_text(each.side_effects)}" if each.side_effects else ""
                said = f"{_text(each.evidence)} Fix: {_text(each.fix)}{effects}"
                yield f"**{_text(heading)}**\\\n{said}"
        case Table():
            rule = "|".join("--:" if is_figure else "---" for is_figure in block.are_figures)
            lines = (_line([cell.text for cell in line.cells]) for line in block.lines)
            yield "\n".join([_line(block.one_line_headings), f"|{rule}|", *lines])


def _line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(map(_inline, cells))} |"


def _text(text: str) -> str:
    return _STARTS_A_BLOCK.sub(r"\1\\", _inline(text))


def _inline(text: str) -> str:
    return _CALLS.sub("\u2060", _MARKUP.sub(r"\\\g<0>", plain_paragraph(text).strip()))
