"""Tables saved in the ways that people and their programs save them."""

import csv
import gzip
import io
from dataclasses import dataclass

from hypothesis import strategies as st

from feedbench.data.found import Hints

# Every encoding below has these letters. In Windows-1252 the ellipsis is the byte 0x85.
WORDS = st.text("abcé…\"',;|\\#", min_size=1, max_size=6).map("w{}".format)
SENTENCES = st.lists(WORDS, min_size=2, max_size=5).map(" ".join)


@dataclass(frozen=True)
class Style:
    delimiter: str
    line_end: str
    encoding: str
    quoting: int
    title: str
    shouts: bool
    spaced_out: bool
    ends_its_last_line: bool
    packed: bool

    @property
    def hints(self):
        """A few letters among nonsense are too little to tell one code page from another."""
        return Hints(encoding="cp1252" if self.encoding == "cp1252" else None)

    def save(self, file, header, rows):
        text = io.StringIO()
        writer = csv.writer(text, delimiter=self.delimiter, quoting=self.quoting)
        if header:
            text.write(self.title)
            writer.writerow([f" {name.upper()} " if self.shouts else name for name in header])
        for row in rows:
            writer.writerow(row)
            text.write(f"\n{self.delimiter * (len(row) - 1)}\n" * self.spaced_out)
        lines = text.getvalue().replace("\r\n", "\n")
        lines = lines if self.ends_its_last_line else lines.rstrip("\n")
        saved = lines.replace("\n", self.line_end).encode(self.encoding)
        file.write_bytes(gzip.compress(saved) if self.packed else saved)
        return file


STYLES = st.builds(
    Style,
    delimiter=st.sampled_from(",;\t|"),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-be", "utf-32"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    title=st.sampled_from(["", "Our data\n\n", "sep=;\n", "Exported on Monday, by Zoë\n"]),
)
