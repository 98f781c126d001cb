"""Reads shards of tokens as one corpus: raw, or as llm.c, Megatron or numpy.save writes them."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from feedbench.data import limits, stored
from feedbench.data.arrays import token_layouts
from feedbench.data.arrays.listed import size_flaw
from feedbench.data.arrays.token_layouts import Layout
from feedbench.data.arrays.token_rows import TokenRows
from feedbench.data.files import choosing, listing, streams
from feedbench.data.found import NO_HINTS, Hints, Metadata, nothing_readable
from feedbench.data.readers import npy
from feedbench.data.registry import Format, Precedence, SniffedFile
from feedbench.data.source import Corpus
from feedbench.data.storage.file import File
from feedbench.data.stored import MappedRows
from feedbench.errors import FeedbenchError

_OTHER_WORDS = {
    *("model", "weights", "optimizer", "args", "tokenizer", "vocab", "mask", "masks", "idx"),
    *("index", "indices", "offsets", "lengths", *choosing.LABEL_WORDS, *choosing.CLASS_WORDS),
}
_FILES_SEEN, _FEWEST_TOKENS = 64, 256
_PLACES_SAMPLED, _TOKENS_SAMPLED = 256, 1 << 24


def read(path: Path, hints: Hints = NO_HINTS) -> Corpus:
    # Megatron keeps its shuffled orders as .npy files beside the shards.
    files = choosing.candidates(path, _is_named_as_a_shard, ".bin or .npy of tokens")
    suffix = min(file.suffix.lower() for file in files)
    chosen, notes = choosing.shards(path, lambda file: _is_named_as_a_shard(file, suffix), "tokens")
    corpus = read_shards([*map(File.at, chosen)], str(path), hints)
    return replace(corpus, found=corpus.found.noting(notes))


def read_shards(files: Sequence[File], origin: str, hints: Hints) -> Corpus:
    paths = (re.sub(r"\.idx$", ".bin", file.location) for file in files)
    layouts = {file: _declared(file) for file in map(File.at, dict.fromkeys(paths))}
    notes, raw = [], [file for file, layout in layouts.items() if layout is None and file.size]
    bits = hints.token_bits or (_evident_bits(raw) if raw else 8)
    if raw and not hints.token_bits:
        notes.append(f"The bytes show tokens of {bits} bits; --token-bits names another width.")
    plain = Layout(np.dtype(f"<u{bits // 8}"))
    shards = [_shard(file, layout or plain, hints) for file, layout in layouts.items()]
    if not (shards := [shard for shard in shards if len(shard)]):
        raise nothing_readable(origin, ())
    if other := next((shard for shard in shards if shard.dtype != shards[0].dtype), None):
        raise FeedbenchError(
            f"The tokens of {other.path} are {other.dtype}, but those of {shards[0].path} are "
            f"{shards[0].dtype}. Give --data the shards of one tokenizer, with a pattern."
        )
    classes, is_exact = _vocabulary(shards)
    if not is_exact:
        notes.append("The vocabulary's size is rounded up from the largest token in a sample.")
    found = Metadata("tokens", notes=tuple(notes), details={"files": len(shards)})
    return Corpus(tokens=TokenRows(shards, classes), classes=classes, origin=origin, found=found)


def _declared(file: File) -> Layout | None:
    if not streams.head(path := Path(file.location), 8).startswith(np.lib.format.MAGIC_PREFIX):
        return token_layouts.declared(file)
    (array,) = npy.list_arrays(path)
    if len(array.shape) != 1 or array.dtype.kind not in "iu":
        raise FeedbenchError(
            f"{file} is {array.shape} {array.dtype}, but tokens are one run of whole numbers. "
            "Flatten it, or give --format npy."
        )
    return Layout(array.dtype, array.header_bytes, array.nbytes)


def _evident_bits(files: list[File]) -> int:
    """Returns the width that the largest shard of each series, such as train_N.bin, shows."""
    by_size = sorted(files, key=lambda file: file.size)
    largest = [*{re.sub(r"\d+", "", file.name): file for file in by_size}.values()][-_FILES_SEEN:]
    bits = token_layouts.evident_bits(largest[-1])
    for file in reversed(largest):
        if bits is None or token_layouts.evident_bits(file) != bits:
            raise FeedbenchError(
                f"Cannot tell how wide the tokens of {file} are. If it holds tokens, give "
                "--token-bits: 16 for NumPy's uint16, or 8, 32 or 64."
            )
    assert bits
    return bits


def _shard(file: File, layout: Layout, hints: Hints) -> MappedRows:
    (dtype, offset, promised), bits = layout, 8 * layout.dtype.itemsize
    count, rest = divmod(size := max(0, file.size - offset), dtype.itemsize)
    flaw = "" if promised is None else size_flaw(promised, size)
    if streams.unpacker_of(Path(file.location)):
        flaw = "it is compressed, and tokens are read in place. Unpack it"
    elif hints.token_bits not in (None, bits):
        flaw = f"its header says that a token has {bits} bits. Leave out --token-bits"
    elif rest and not flaw:
        flaw = f"it ends inside a token of {bits} bits. Check --token-bits, or export it again"
    if flaw:
        raise FeedbenchError(f"Cannot read {file}: {flaw}.")
    return MappedRows(file.location, (count,), dtype, offset)


def _vocabulary(shards: list[MappedRows]) -> tuple[int, bool]:
    """Returns a size that is past the largest token, and whether every token was looked at."""
    tokens = TokenRows(shards, limits.VOCABULARY)
    if tokens.nbytes <= limits.SCANNED_TOKEN_BYTES:
        return max(int(block.max()) for block in stored.blocks(tokens)) + 1, True
    firsts = np.cumsum([0, *map(len, shards[:-1])])
    starts = [*firsts.tolist(), *stored.spread_rows(len(tokens), _PLACES_SAMPLED).tolist()]
    top = max(int(tokens[at : at + _TOKENS_SAMPLED // len(starts) + 1].max()) for at in starts)
    # A power of two, with room for the rare special tokens that follow a vocabulary's own.
    return min(1 << (top + top // 64).bit_length(), np.iinfo(tokens.dtype).max + 1), False


def _is_named_as_a_shard(file: Path, suffix: str | tuple[str, ...] = (".bin", ".npy")) -> bool:
    return file.name.lower().endswith(suffix) and not _OTHER_WORDS & {*choosing.words(file.name)}


def _matches_bytes(file: SniffedFile) -> bool:
    path, hints = file.path, file.hints
    if not _is_named_as_a_shard(path):
        return file.start.startswith(token_layouts.INDEX_MAGIC)
    if not file.start.startswith(np.lib.format.MAGIC_PREFIX):
        is_told = hints.token_bits or token_layouts.declared(shard := File.at(path))
        return bool(is_told or (not hints.encoding and token_layouts.evident_bits(shard)))
    # Beside an array of another shape, a run of whole numbers is its labels.
    beside = [path, *islice(path.parent.glob("*.npy"), _FILES_SEEN)]
    try:
        own, *_ = [_declared(File.at(each)) for each in beside]
    except FeedbenchError:
        return False
    return bool(own and own.promised and own.promised >= _FEWEST_TOKENS * own.dtype.itemsize)


FORMAT = Format(
    read=read,
    read_shards=read_shards,
    precedence=Precedence.CONTAINER,
    matches_bytes=_matches_bytes,
    may_be_stray=lambda file, has_images: has_images and listing.has_class_folders(file.parent),
)
