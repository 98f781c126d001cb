"""A play in made-up words, the size of Tiny Shakespeare, as torch-rnn's preprocess.py saves it."""

import json
from pathlib import Path

import numpy as np

from feedbench.data.generated import generated_words
from feedbench.data.text.characters import Alphabet

_WORDS, _SPEAKERS = 12_000, 40
# What follows a word, and how often. A blank line brings in the next speaker.
_GAPS = {
    " ": 700, ", ": 70, "\n": 60, ",\n": 40, ".\n\n": 25, "?\n\n": 8, "!\n\n": 6, ". ": 15,
    ";\n": 15, "'s ": 15, "-": 8, " & ": 1, " $3 ": 1,
}  # fmt: skip


def write(folder: Path, characters: int = 1_115_394) -> None:
    import h5py  # it is slow to import, and most runs do without it

    alphabet = Alphabet()
    tokens = alphabet.encode(_play(characters)) + np.uint8(1)
    held_out = characters // 10
    splits = np.split(tokens, [characters - 2 * held_out, characters - held_out])
    with h5py.File(folder / "corpus.h5", "w") as file:
        for name, split in zip(("train", "val", "test"), splits, strict=True):
            file[name] = split
    numbered = dict(enumerate(alphabet.characters, start=1))
    ids = {character: number for number, character in numbered.items()}
    (folder / "corpus.json").write_text(json.dumps({"token_to_idx": ids, "idx_to_token": numbered}))


def _play(characters: int) -> str:
    random = np.random.default_rng(0)
    words = generated_words.vocabulary(random, _WORDS)
    speakers = [word.upper() for word in words[-_SPEAKERS:]]
    weights = np.array(list(_GAPS.values()))
    parts, gap, size = [], "\n\n", 0
    while size < characters:
        drawn = words[generated_words.zipf(random, _WORDS, 10_000)]
        gaps = random.choice(list(_GAPS), len(drawn), p=weights / weights.sum()).tolist()
        for word, next_gap in zip(drawn, gaps, strict=True):
            opening = f"{speakers[random.integers(_SPEAKERS)]}:\n" if gap.endswith("\n\n") else ""
            starts_anew = gap.endswith(("\n", ". "))
            parts.append(f"{opening}{word.capitalize() if starts_anew else word}{next_gap}")
            gap, size = next_gap, size + len(parts[-1])
    return "".join(parts)[:characters]
