"""Two classes of made-up sentences, sized like the sentence polarity corpus."""

from pathlib import Path

import numpy as np

from feedbench.data.generated import generated_words

_CLASSES = ("negative", "positive")
_WORDS, _LONGEST = 22_500, 56  # about 19,000 of the words come up
_CUES_PER_CLASS, _CUE_SHARE = 60, 0.12


def write(folder: Path, count: int = 10_662) -> None:
    random = np.random.default_rng(0)
    words = generated_words.vocabulary(random, _WORDS)
    cues = random.choice(np.arange(100, 2000), (len(_CLASSES), _CUES_PER_CLASS), replace=False)
    for label, name in enumerate(_CLASSES):
        lengths = random.normal(21, 9.5, len(range(label, count, len(_CLASSES))))
        lengths = lengths.round().clip(2, _LONGEST).astype(int)
        lengths[:1] = _LONGEST
        ranks = generated_words.zipf(random, _WORDS, lengths.sum())
        # What a model can learn: each class has words of its own, which the other seldom uses.
        is_cue = random.random(len(ranks)) < _CUE_SHARE
        ranks[is_cue] = cues[label, generated_words.zipf(random, _CUES_PER_CLASS, is_cue.sum())]
        sentences = np.split(words[ranks], lengths.cumsum())[:-1]
        (folder / f"{name}.txt").write_text("".join(f"{' '.join(each)}\n" for each in sentences))
