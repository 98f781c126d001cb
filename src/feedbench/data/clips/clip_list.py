"""Gathers clips and their transcripts, compactly enough for a million of them."""

import unicodedata
from array import array
from dataclasses import replace
from pathlib import Path

import numpy as np

from feedbench.data.compact import Paths, Ragged
from feedbench.data.found import Found
from feedbench.data.source import ClipSource
from feedbench.data.text.characters import Alphabet

_AT_ONCE = 1 << 18  # characters


class ClipList:
    def __init__(self) -> None:
        self._paths, self._alphabet, self._edges = Paths(), Alphabet(), array("q", [0])
        self._codes = array("B")
        self._waiting: list[str] = []

    def __len__(self) -> int:
        return len(self._edges) - 1

    def add(self, prefix: str, name: str, transcript: str) -> None:
        transcript = unicodedata.normalize("NFC", " ".join(transcript.split()))
        self._paths.add(prefix, name)
        self._waiting.append(transcript)
        self._edges.append(end := self._edges[-1] + len(transcript))
        if end - len(self._codes) > _AT_ONCE:
            self._encode_waiting()

    def source(self, origin: Path, found: Found) -> ClipSource:
        """Its characters are numbered in sorted order. The list is then used up."""
        self._encode_waiting()
        alphabet = sorted(characters := self._alphabet.characters)
        codes = np.frombuffer(self._codes, self._alphabet.dtype)
        ranks = np.argsort(np.argsort([*map(ord, characters)])).astype(codes.dtype)
        for start in range(0, len(codes), _AT_ONCE):
            codes[start : start + _AT_ONCE] = ranks[codes[start : start + _AT_ONCE]]
        edges = np.frombuffer(self._edges, np.int64)
        return ClipSource(
            paths=self._paths.settled(),
            labels=Ragged(codes, edges[:-1], edges[1:]),
            classes=len(alphabet),
            origin=str(origin),
            found=replace(found, class_names=tuple(alphabet)),
        )

    def _encode_waiting(self) -> None:
        codes = self._alphabet.encode("".join(self._waiting))
        if codes.itemsize > self._codes.itemsize:
            self._codes = array(codes.dtype.char, self._codes)
        self._codes.frombytes(codes.tobytes())
        self._waiting.clear()
