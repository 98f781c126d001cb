"""The format of a folder that has no manifest, container or images."""

from pathlib import Path

from feedbench.data.files import listing
from feedbench.data.files.choosing import SIDECAR_BYTES
from feedbench.data.recognition import refusals, sniffing
from feedbench.data.recognition.evidence import CONTAINERS, TEXTS, Choice, Evidence
from feedbench.data.text import text_folders
from feedbench.errors import FeedbenchError

_MOST_CLASS_FILES = 100
_AS_CLASSES = "Took each file as a class. For one run of text, name a file or give --format corpus."


def text(seen: Evidence) -> Choice | None:
    folder, tables, texts = seen.folder, seen.files("text-table"), seen.files("corpus")
    texts = [file.name for file in text_folders.without_twins([*map(Path, texts)])]
    if len(tables + texts) > 1 and all(_may_be_prose(folder.path / name) for name in tables):
        tables, texts = [], sorted(tables + texts)
    bound = min(SIDECAR_BYTES, max(map(seen.size, seen.files(*TEXTS)), default=0) / 100)
    large = [name for name in texts if seen.size(name) >= bound]
    if any(seen.size(name) >= bound for name in tables):
        if large:
            plain = "class-files" if len(large) > 1 else "corpus"
            raise refusals.several(folder, {"text-table": tables, plain: large})
        return Choice("text-table", folder.path)
    if len(texts) <= 1:
        return Choice("corpus", folder.path / texts[0]) if texts else None
    splits = [stem for name in texts if listing.is_split(stem := Path(name).stem)]
    if len(splits) > 1 and sum(map(listing.is_training, splits)) <= 1:
        return Choice("corpus", folder.path)
    if len(large) == 1:  # the small ones may be rare classes, or notes on a long text
        raise refusals.several(folder, {"corpus": large, "class-files": texts})
    if (count := len(folder.others)) > _MOST_CLASS_FILES:
        raise FeedbenchError(
            f"{folder.path} holds {count:,} files of text. Give --format class-files if each is a "
            "class with a sample on each line; otherwise gather them in a CSV of text and label."
        )
    return Choice("class-files", folder.path, (_AS_CLASSES,))


def doubtful(seen: Evidence) -> Choice:
    """What looked like a stray is the data where there is nothing else."""
    kinds = [kind for kind in (*CONTAINERS, "corpus") if kind in seen.doubtful]
    has_a_cause = seen.kinds.keys() - {"unknown", "empty", "json", "log"}
    if kinds and not (has_a_cause and kinds[0] == "corpus"):
        return Choice(kinds[0], seen.folder.path, is_last_resort=True)
    if seen.empty_because and not seen.kinds:
        raise seen.empty_because[0]
    raise refusals.of_folder(seen.folder, seen.kinds)


def _may_be_prose(table: Path) -> bool:
    """Sentences that all have a comma can pass for a table."""
    is_named_so = {".csv", ".tsv"} & {*map(str.lower, table.suffixes)}
    return not (is_named_so or listing.is_split(table.stem) or b"\t" in sniffing.head(table))
