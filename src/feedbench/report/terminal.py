"""Renders a Page for a terminal. All that goes through here stays text, and fits the width."""

import io
import os
import re
import textwrap
from collections.abc import Iterator, Sequence

from rich.console import Console, RenderableType
from rich.text import Text

from feedbench.report import terminal_table
from feedbench.report.page import Block, Bullets, Code, Facts, Findings, Page, Paragraph, Section
from feedbench.report.printable import encodable, name_in_lines, plain, plain_lines, plain_paragraph
from feedbench.report.table import Table

WIDTH = 100
_LONGEST_LABEL = 20

# A blank line parts one passage from the next.
Passage = list[RenderableType]


class _Results(Console):
    def on_broken_pipe(self) -> None:
        """Goes quiet, since a reader that has had enough is no reason to change the exit status."""
        self.quiet = True
        with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), self.file.fileno())  # or the flush at exit would fail too


def results_console() -> Console:
    """Returns a console on stdout that is no wider than the tables."""
    console = _Results(highlight=False)
    console.width = min(console.width, WIDTH) if console.is_terminal else WIDTH
    return console


def show(page: Page, console: Console | None = None) -> None:
    console = console or results_console()
    for number, passage in enumerate(filter(None, _Layout(console).of_page(page))):
        console.line(int(page.is_spaced and number > 0))
        for part in passage:
            console.print(part, soft_wrap=isinstance(part, Text))


def as_text(page: Page) -> str:
    text = io.StringIO()
    show(page, Console(file=text, width=WIDTH, force_terminal=False, force_jupyter=False))
    return text.getvalue()


def print_wrapped(console: Console, text: str, indent: str = "") -> None:
    console.print(_Layout(console).wrapped(text, indent=indent), soft_wrap=True)


def print_unwrapped(console: Console, text: str) -> None:
    """Prints paths or code, which must be whole to be copied."""
    console.print(_Layout(console).unwrapped(text), soft_wrap=True)


class _Layout:
    def __init__(self, console: Console) -> None:
        self._console = console

    def of_page(self, page: Page) -> Iterator[Passage]:
        """Yields what was run, the tables, the remarks and, where the eye rests, the conclusion."""
        top = [*filter(None, [page.caution]), *page.setting, *page.method]
        yield [self.wrapped(line, "" if number else "bold") for number, line in enumerate(top)]
        for section in page.sections:
            if section.in_terminal != "last":
                yield from self._of_section(section)
        if page.findings and page.findings.ranked:
            yield from self._ranked(page.findings)
            for title, items in (("Notes", page.notes), ("Not checked", page.not_checked)):
                yield from self._of_section(Section(title, [Bullets(items)], in_terminal="titled"))
        else:
            yield self._bullets([*_in_a_line_each(page.findings), *page.notes, *page.not_checked])
        indent = "  " if page.conclusion[1:] else ""
        yield [self.wrapped(line, "bold", indent) for line in page.conclusion]
        for section in page.sections:
            if section.in_terminal == "last":
                yield from self._of_section(section)

    def _of_section(self, section: Section) -> Iterator[Passage]:
        """Yields its passages. A title, or a paragraph that ends in a colon, joins the next one."""
        lead: Passage = [self.wrapped(section.title, "bold")] * (section.in_terminal == "titled")
        for block in section.filled().blocks:
            for passage in self._of_block(block):
                lead = [*lead, *passage]
                if not (isinstance(block, Paragraph) and block.text.endswith(":")):
                    yield lead
                    lead = []

    def _of_block(self, block: Block) -> Iterator[Passage]:
        match block:
            case Paragraph(text):
                yield [self.wrapped(text)]
            case Bullets(items):
                yield self._bullets(items)
            case Code(text):
                yield [self.unwrapped(text)]
            case Facts(pairs):
                room = min(_LONGEST_LABEL, max(len(label) for label, _ in pairs))
                yield [self._fact(f"{plain(label):<{room}}  ", text, room) for label, text in pairs]
            case Table():
                parts = terminal_table.fitted(block, self._console)
                for part in parts:
                    yield [part]
                if not parts:
                    yield self._bullets(terminal_table.as_sentences(block))

    def _ranked(self, findings: Findings) -> Iterator[Passage]:
        for number, (heading, each) in enumerate(findings.headed(), 1):
            lines = [each.evidence, f"Fix: {each.fix}"]
            lines += [f"Side effects: {each.side_effects}"] if each.side_effects else []
            yield [
                self.wrapped(f"{number}. {heading}", "bold yellow", "   "),
                *(self.wrapped(f"   {line}", indent="   ") for line in lines),
                self.wrapped(f"   More: docs/findings.md#{each.code}", "dim"),
            ]

    def _bullets(self, items: Sequence[str]) -> Passage:
        return [self.wrapped(f"- {item}", indent="  ") for item in items]

    def _fact(self, label: str, text: str, room: int) -> Text:
        # A count stays on the line of the name before it, and a path stays whole.
        wrapper = textwrap.TextWrapper(
            self._console.width,
            label,
            " " * (room + 2),
            break_long_words=False,
            break_on_hyphens=False,
        )
        return self.unwrapped(wrapper.fill(plain(text).replace(" (", "\0(")).replace("\0", " "))

    def wrapped(self, text: str, style: str = "", indent: str = "") -> Text:
        width = self._console.width
        shown = encodable(plain_paragraph(text), self._console.encoding)
        room = max(1, width - len(indent))
        # A word that no line can hold, such as a path, is broken at its punctuation.
        shown = re.sub(rf"\S{{{room + 1},}}", lambda w: " ".join(name_in_lines(w[0], room)), shown)
        lines = textwrap.fill(shown, width, subsequent_indent=indent, break_on_hyphens=False)
        return Text(lines, style)

    def unwrapped(self, text: str) -> Text:
        return Text(encodable(plain_lines(text), self._console.encoding))


def _in_a_line_each(findings: Findings | None) -> Iterator[str]:
    for name, each in findings.named if findings else ():
        yield f"{': '.join(filter(None, [name, each.code, each.evidence]))}. {each.fix}"
