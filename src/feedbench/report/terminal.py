"""Renders a Page for a terminal. All that goes through here stays text, and fits the width."""

import io
import os
from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console, RenderableType
from rich.text import Text

from feedbench.report import terminal_table, wrapping
from feedbench.report.page import (
    Block,
    Bullets,
    Chart,
    Code,
    Facts,
    Findings,
    Page,
    Paragraph,
    Section,
)
from feedbench.report.printable import encodable, plain, plain_lines, plain_paragraph
from feedbench.report.table import Table

_WIDTH = 100
_LONGEST_LABEL = 20

# A blank line parts one passage from the next.
Passage = list[RenderableType]


class _Results(Console):
    def on_broken_pipe(self) -> None:
        """Goes quiet, since a reader that has had enough is no reason to change the exit status."""
        self.quiet = True
        with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), self.file.fileno())  # or the flush at exit would fail too


def results_console(*, stderr: bool = False) -> Console:
    """Returns a console that is no wider than the tables."""
    console = _Results(highlight=False, stderr=stderr)
    console.width = min(console.width, _WIDTH) if console.is_terminal else _WIDTH
    return console


def show(page: Page, console: Console | None = None) -> None:
    console = console or results_console()
    for number, passage in enumerate(filter(None, _Layout(console).of_page(page))):
        console.line(int(page.is_spaced and number > 0))
        for part in passage:
            console.print(part, soft_wrap=isinstance(part, Text))


def as_text(page: Page) -> str:
    text = io.StringIO()
    show(page, Console(file=text, width=_WIDTH, force_terminal=False, force_jupyter=False))
    return text.getvalue()


def print_wrapped(paragraphs: Iterable[str]) -> None:
    console = results_console()
    for each in paragraphs:
        console.print(_Layout(console).wrapped(each, indent="  "), soft_wrap=True)


def print_unwrapped(lines: Iterable[str]) -> None:
    """Prints lines with paths or code, which must be whole to be copied."""
    console, text = results_console(), "\n".join(map(plain, lines))
    console.print(Text(encodable(text, console.encoding)), soft_wrap=True)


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
        yield [self.wrapped(line, "bold", indent=indent) for line in page.conclusion]
        for section in page.sections:
            if section.in_terminal == "last":
                yield from self._of_section(section)

    def _of_section(self, section: Section) -> Iterator[Passage]:
        """Yields its passages. A title, or a paragraph that ends in a colon, joins the next one."""
        lead: Passage = [self.wrapped(section.title, "bold")] * (section.in_terminal == "titled")
        blocks = [block for block in section.filled().blocks if not isinstance(block, Chart)]
        for block in blocks:
            is_lead = isinstance(block, Paragraph) and block.text.endswith(":")
            for passage in self._of_block(block):
                lead = [*lead, *passage]
                if not is_lead or block is blocks[-1]:
                    yield lead
                    lead = []

    def _of_block(self, block: Block) -> Iterator[Passage]:
        match block:
            case Paragraph(text):
                yield [self.wrapped(text)]
            case Bullets(items):
                yield self._bullets(items)
            case Code(text):
                yield [Text(encodable(plain_lines(text), self._console.encoding))]
            case Facts(pairs):
                room = min(_LONGEST_LABEL, max(len(label) for label, _ in pairs))
                yield [self._fact(label, text, room) for label, text in pairs]
            case Table() if parts := terminal_table.fitted(block, self._console):
                for part in parts:
                    yield [part]
            case Table():
                yield self._bullets(terminal_table.as_sentences(block), wrapping.ROW)

    def _ranked(self, findings: Findings) -> Iterator[Passage]:
        for number, (heading, each) in enumerate(findings.headed(), 1):
            lines = [each.evidence, f"Fix: {each.fix}"]
            lines += [f"Side effects: {each.side_effects}"] if each.side_effects else []
            yield [
                self.wrapped(heading, "bold yellow", f"{number}. ", "   "),
                *(self.wrapped(line, "", "   ", "   ") for line in lines),
                self.wrapped(f"More: docs/findings.md#{each.code}", "dim", "   ", "   "),
            ]

    def _fact(self, label: str, text: str, room: int) -> Text:
        start, indent = f"{plain(label):<{room}}  ", " " * (room + 2)
        return self.wrapped(plain(text), "", start, indent, wrapping.FACT)

    def _bullets(self, items: Sequence[str], breaks: Sequence[str] = wrapping.PROSE) -> Passage:
        return [self.wrapped(item, "", "- ", "  ", breaks) for item in items]

    def wrapped(
        self,
        text: str,
        style: str = "",
        start: str = "",
        indent: str = "",
        breaks: Sequence[str] = wrapping.PROSE,
    ) -> Text:
        width, encoding = self._console.width, self._console.encoding
        start, text = (encodable(plain_paragraph(each), encoding) for each in (start, text))
        return Text("\n".join(wrapping.lines(text, width, breaks, start, indent)), style)


def _in_a_line_each(findings: Findings | None) -> Iterator[str]:
    for name, each in findings.named if findings else ():
        yield f"{': '.join(filter(None, [name, each.code, each.evidence]))}. {each.fix}"
