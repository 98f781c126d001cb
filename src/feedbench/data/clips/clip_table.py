"""A table with a clip's path and its transcript in each row."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from feedbench.data.clips.clip_list import ClipList
from feedbench.data.clips.clip_paths import Locator
from feedbench.data.delimited import columns, table_kinds
from feedbench.data.delimited.tables import Table, simplified
from feedbench.data.files import labels, listing
from feedbench.data.found import Bad, Hints
from feedbench.data.source import ClipSource
from feedbench.data.text import parsed
from feedbench.errors import FeedbenchError

_ROW_INSIDE = re.compile(rf"\n.*({'|'.join(map(re.escape, listing.AUDIO_SUFFIXES))})\b", re.I)


def read(
    file: Path,
    kind: str,
    hints: Hints,
    *,
    origin: Path,
    notes: Sequence[str],
    clips_in: Callable[[Path], Path] = Path,  # from the folder of the table
    implied_suffix: str = "",
) -> ClipSource:
    table = table_kinds.required(file, hints)
    if not table.header and len(table.sample) > 1 and _starts_with_names(table):
        table = table.headed()
    path_at, transcript_at = _columns(table, kind, hints)

    def complete(name: str) -> str:
        return name + implied_suffix if implied_suffix and "." not in name[-5:] else name

    # If the table is a link, its clips may be beside the link or beside what it leads to.
    locators = [Locator(clips_in(each.parent)) for each in (file, file.resolve())]
    first = [*map(complete, table.column(path_at)[:10])]
    clips, locator = (
        ClipList(),
        next((e for e in locators if any(map(e.finds, first))), locators[0]),
    )
    bad: list[Bad] = []
    for line, row in table.rows(bad):
        name, transcript = row[path_at], row[transcript_at]
        if not name or not transcript:
            bad.append(
                Bad(table.text.place(line), f"it has no {'transcript' if name else 'file name'}")
            )
        elif "\n" in transcript and _ROW_INSIDE.search(transcript):
            bad.append(Bad(table.text.place(line), "its open quote takes in the rows below it"))
        else:
            clips.add(*locator.locate(complete(name)), transcript)
    if not clips:
        raise table.no_rows(bad, "clips")
    return clips.source(origin, parsed.with_notes(table.found(kind, bad, *locator.notes), notes))


def _starts_with_names(table: Table) -> bool:
    def names_a_clip(cells: Sequence[str]) -> bool:
        return any(cell.lower().endswith(listing.AUDIO_SUFFIXES) for cell in cells)

    return not names_a_clip(table.sample[0].cells) and names_a_clip(table.sample[1].cells)


def _columns(table: Table, kind: str, hints: Hints) -> list[int]:
    if labels.unwanted(hints):
        raise FeedbenchError("Clips need their transcripts, so --label-key cannot be none.")
    keys = {"--sample-key": hints.sample_key, "--label-key": hints.label_key}
    chosen = []
    for (flag, key), usual in zip(keys.items(), table_kinds.MANIFESTS[kind], strict=True):
        if not key and simplified(usual) not in table.names:
            raise FeedbenchError(
                f"{table.text.file} is not a {kind} manifest: it has no header that names "
                f"{usual}. Add one, or give {flag} that column's name or number."
            )
        chosen.append(columns.keyed(table, key or usual, flag))
    if chosen[0] == chosen[1]:
        raise FeedbenchError(
            f"One column of {table.text.file} cannot hold both the clips and their transcripts. "
            "Change --sample-key or --label-key."
        )
    return chosen
