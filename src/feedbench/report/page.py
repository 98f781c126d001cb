"""A Page is what a report says, apart from its format. Every string in it is plain text.

Its Sections hold blocks: paragraphs, lists, code, tables and charts. A *renderer* turns a Page into
a terminal's text, HTML, Markdown, CSV or a picture.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from feedbench.report.finding import Finding
from feedbench.report.table import Table
from feedbench.units import sentence

Record = dict[str, Any]


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class Facts:
    pairs: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Code:
    """Text that is never wrapped, so that it can be copied."""

    text: str


@dataclass(frozen=True)
class Findings:
    """Findings, each with the name of what it is about, which may be empty.

    Those that are `ranked` are shown in full and in their order, and the name is their heading.
    """

    named: Sequence[tuple[str, Finding]]
    ranked: bool = False

    def headed(self) -> list[tuple[str, Finding]]:
        """Returns headings and findings whose evidence is in sentences. Each fix comes once."""
        if self.ranked:
            return [(name, replace(f, evidence=sentence(f.evidence))) for name, f in self.named]
        evidence = defaultdict(list)
        for name, each in self.named:
            said = f"{name}: {each.evidence}." if name else sentence(each.evidence)
            evidence[each.code, each.fix].append(said)
        return [(code, Finding(code, " ".join(all), fix)) for (code, fix), all in evidence.items()]


@dataclass(frozen=True)
class Chart:
    title: str
    draw: Callable[[Any], float | None]  # on Matplotlib's axes; it may return its inches of height
    caption: str = ""
    is_wide: bool = False


Block = Paragraph | Bullets | Facts | Code | Findings | Table | Chart


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
    is_key: bool = False  # the others are left out of a notebook, and folded in a pull request
    # A terminal leaves most titles out. What is `last` comes after the conclusion, to be copied.
    in_terminal: Literal["untitled", "titled", "last"] = "untitled"

    def filled(self) -> "Section":
        """Returns it without the blocks that hold nothing."""
        return replace(self, blocks=[block for block in self.blocks if not _is_empty(block)])


@dataclass(frozen=True)
class Page:
    title: str
    conclusion: Sequence[str]
    sections: Sequence[Section]
    caution: str = ""  # what must go with the figures everywhere, such as that GPUs are emulated
    setting: Sequence[str] = ()  # what was measured
    method: Sequence[str] = ()  # and how
    findings: Findings | None = None  # None where none were looked for
    notes: Sequence[str] = ()
    not_checked: Sequence[str] = ()
    about: Section | None = None  # the machine and the command, which a terminal leaves out
    records: Sequence[Record] = ()  # for CSV and pandas
    pictured: Sequence[Chart] = ()  # the charts of a picture, if not all of them
    is_spaced: bool = True  # whether a terminal has room for blank lines

    def filled_sections(self) -> Iterator[Section]:
        """Yields all that a document holds below its heading, as sections."""
        findings = (
            [self.findings if self.findings.named else Paragraph("None.")] if self.findings else []
        )
        every = [
            *self.sections,
            Section("Findings", findings, is_key=True),
            Section("Notes", [Bullets(self.notes)], is_key=True),
            Section("Not checked", [Bullets(self.not_checked)], is_key=True),
            Section("What was run", [Bullets(self.method)]),
            *([self.about] if self.about else []),
        ]
        return (section for section in map(Section.filled, every) if section.blocks)

    def charts(self) -> list[Chart]:
        blocks = (block for section in self.sections for block in section.blocks)
        return list(self.pictured) or [block for block in blocks if isinstance(block, Chart)]


def _is_empty(block: Block) -> bool:
    match block:
        case Bullets(items=parts) | Table(lines=parts) | Facts(pairs=parts):
            return not parts
        case Paragraph(text) | Code(text):
            return not text
    return False


def plain_keys(keys: Record) -> Record:
    """Returns the keys whose values fit in a cell. A dict gives a column for each of its own."""
    flat: Record = {}
    for key, value in keys.items():
        if isinstance(value, dict):
            flat |= {f"{key}.{inner}": each for inner, each in plain_keys(value).items()}
        elif not isinstance(value, list):
            flat[key] = value
    return flat
