"""Made-up words that come as often as a language's do."""

import numpy as np

from feedbench.data.stored import Array

_ONSETS = ("", *"bcdfghjklmnprstvwyz", "qu", "th", "sh", "ch", "st", "tr", "br", "pl")
_VOWELS = (*"aeiou", "ee", "ou")
_ENDS = ("", "", "", *"nrstdlx")


def vocabulary(random: np.random.Generator, count: int) -> Array:
    """Distinct words, the commonest first. Those are also the shorter ones."""
    syllables = np.array([a + b + c for a in _ONSETS for b in _VOWELS for c in _ENDS], object)
    words: dict[str, None] = {}
    for length, total in ((1, min(count, 400)), (2, count)):
        while len(words) < total:
            drawn = random.choice(syllables, (total - len(words), length))
            words.update(dict.fromkeys(map("".join, drawn)))
    return np.array(list(words), object)


def zipf(random: np.random.Generator, words: int, count: int) -> Array:
    """Ranks from 0, each with a chance that falls as one over the rank."""
    weights = 1 / (np.arange(words) + 2.7)
    return random.choice(words, count, p=weights / weights.sum())
