"""Cuts a corpus into samples: runs of tokens, each with the one token that follows it."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from feedbench.data.arrays.token_rows import TokenRows
from feedbench.data.rows import ArraySource
from feedbench.data.scanning import BadRows
from feedbench.data.source import Array, Corpus
from feedbench.data.stored import MappedRows, Rows, StoredRows
from feedbench.errors import FeedbenchError
from feedbench.units import plural


def cut(corpus: Corpus, length: int) -> ArraySource:
    """Returns a source whose row `n` is the `length + 1` tokens from `n * length` on."""
    if len(corpus) <= length:
        raise FeedbenchError(
            f"{corpus.origin} has {plural(len(corpus), 'token')}, too few for a sequence of "
            f"{length:,} and the token after it. Use a smaller --sequence-length."
        )
    tokens = corpus.tokens
    rows: Rows = (
        _Windows(tokens, length)
        if isinstance(tokens, StoredRows)
        else sliding_window_view(tokens, length + 1)[::length].copy()
    )
    return ArraySource(
        array=rows,
        labels=np.broadcast_to(np.int64(0), len(rows)),
        classes=corpus.classes,
        origin=corpus.origin,
        generated=corpus.generated,
        found=corpus.found,
    )


class _Windows(StoredRows):
    def __init__(self, tokens: StoredRows, length: int) -> None:
        super().__init__(tokens.path, ((len(tokens) - 1) // length, length + 1), tokens.dtype)
        self._tokens, self._length, self.reader = tokens, length, tokens.reader

    @property
    def files(self) -> list[str]:
        return self._tokens.files

    def release(self) -> None:
        self._tokens.release()

    def stay_unmapped(self) -> None:
        self._tokens.stay_unmapped()

    def _open(self) -> None:
        pass

    def _read(self, handle: None, places: Array) -> Array:
        starts, width = places * self._length, self._length + 1
        if isinstance(self._tokens, MappedRows | TokenRows):
            return self._tokens.take(starts[:, None] + np.arange(width))
        rows = np.empty((len(places), width), self.dtype)
        try:
            for at in np.argsort(starts).tolist():  # in order, so that no chunk is unpacked twice
                rows[at] = self._tokens[int(starts[at]) : int(starts[at]) + width]
        except BadRows as error:  # from the damaged tokens to the rows that hold any of them
            first, last = error.places[0], error.places[-1]
            error.places = range((first - 1) // self._length, last // self._length + 1)
            raise
        return rows
