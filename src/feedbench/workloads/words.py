"""Turns texts into tokens in Python. The rules are about ASCII bytes, so libraries agree."""

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np

from feedbench.data.rows import TextSource
from feedbench.data.source import Array
from feedbench.workloads.recipe import PADDING, UNKNOWN, Tokenize

MARKS = r"!-&(-/:-@\[-`{-~"  # as a regular expression's set: all punctuation but the apostrophe
_TOKEN = re.compile(rf"[^\s{MARKS}]+|[{MARKS}]".encode())
_MOST_WORDS, _MOST_TEXTS, _MOST_BYTES, _AT_ONCE = 50_000, 100_000, 50_000_000, 1024


def vocabulary(source: TextSource) -> tuple[bytes, ...]:
    """Returns the commonest tokens in an evenly spread part of the texts, the commonest first."""
    count, counts = min(len(source), _MOST_TEXTS), Counter[bytes]()
    rows, read = np.arange(count) * len(source) // count, 0
    rounds = -(-count // _AT_ONCE)
    for first in range(rounds):
        for text in source.array.take(rows[first::rounds], axis=0):
            counts.update(_TOKEN.findall(text.lower()))
            read += len(text)
        if read > _MOST_BYTES:
            break
    return tuple(sorted(counts, key=lambda word: (-counts[word], word))[:_MOST_WORDS])


def tokenize(out: Array, texts: Iterable[bytes], rule: Tokenize) -> Array:
    out[...], number_of = PADDING, rule.numbers.get
    for row, text in zip(out, texts, strict=True):
        words = _TOKEN.findall(text.lower())[: rule.length]
        row[: len(words)] = [number_of(word, UNKNOWN) for word in words]
    return out
