"""The named workloads: the data that each takes, and its recipe, model and step time."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from feedbench.data import builtin, windows
from feedbench.data.pixels import PixelSource
from feedbench.data.source import ArraySource, ClipSource, Corpus, Source, TextSource
from feedbench.errors import FeedbenchError
from feedbench.models import catalog as models
from feedbench.models.layers import Model
from feedbench.workloads import recipe, words
from feedbench.workloads.recipe import Recipe
from feedbench.workloads.workload import Pace

Parts = tuple[Source, Recipe, Model]
ROWS, IMAGES, TEXTS, CORPUS, CLIPS = (
    "an array",
    "encoded images",
    "labelled texts",
    "a corpus",
    "audio clips",
)
_MOST_INPUTS_OF_FCN5 = 200_000  # each brings 2,048 weights
_CONVNET_BENCHMARKS = "published for a Titan X in convnet-benchmarks"


@dataclass(frozen=True)
class Definition:
    takes: tuple[str, ...]
    builtin: builtin.Builtin
    parts: Callable[..., Parts]  # of the data, and of the sequence length if there is one
    pace: Pace
    length: int | None = None  # the default
    length_of_pace: int = 1

    def pace_at(self, length: int | None) -> Pace:
        if length in (None, self.length_of_pace):
            return self.pace
        step_ms = self.pace.step_ms * (length or 1) / self.length_of_pace
        return replace(self.pace, step_ms=step_ms, known_from=None)


def kind_of(data: Source | Corpus) -> str:
    kinds = {Corpus: CORPUS, TextSource: TEXTS, ArraySource: ROWS, ClipSource: CLIPS}
    return next((kind for each, kind in kinds.items() if isinstance(data, each)), IMAGES)


def _fcn5(source: ArraySource) -> Parts:
    if (values := math.prod(source.array.shape[1:])) > _MOST_INPUTS_OF_FCN5:
        raise FeedbenchError(
            f"fcn5 takes up to {_MOST_INPUTS_OF_FCN5:,} values a sample, and {source.origin} has "
            f"{values:,}. Use --workload alexnet, with --image-shape if its rows are flat."
        )
    steps = Recipe((), (recipe.Flatten(), recipe.ToFloat(source.full_scale)))
    shape = recipe.shape_after(steps.operations, source.array.shape[1:])
    return source, steps, models.fcn5(shape, source.classes or 1)


def _on_images(steps: Recipe, build: Callable[..., Model], source: Source) -> Parts:
    if isinstance(source, ArraySource):
        source = PixelSource.of(source)
    return source, steps, build(recipe.shape_after(steps.operations), source.classes or 1)


def _convnet(
    model: Callable[..., Model], crop: int, step_ms: float, batch_size: int = 128
) -> Definition:
    steps = Recipe(
        before_cache=(recipe.DecodeImage(), recipe.ResizeAndCenterCrop(256)),
        after_cache=(recipe.RandomCrop(crop), recipe.RandomFlip()),
    )
    pace = Pace(step_ms, batch_size, _CONVNET_BENCHMARKS)
    return Definition((IMAGES, ROWS), builtin.PHOTOS, partial(_on_images, steps, model), pace)


def _textcnn(source: TextSource, length: int, training: TextSource | None = None) -> Parts:
    rule = recipe.Tokenize(words.vocabulary(training or source), length)
    tokens = recipe.FIRST_WORD + len(rule.vocabulary)
    return source, Recipe((rule,), ()), models.textcnn((length,), source.classes or 1, tokens)


def _char_rnn(corpus: Corpus, length: int) -> Parts:
    steps = Recipe((), (recipe.NextTokens(corpus.first),))
    return windows.cut(corpus, length), steps, models.char_rnn((length,), corpus.classes)


def _speech(source: ClipSource) -> Parts:
    steps = Recipe(
        before_cache=(recipe.DecodeAudio(), recipe.Mfcc(26, window=512, step=320)),
        after_cache=(recipe.RandomTimeMask(),),
    )
    return source, steps, models.speech(recipe.shape_after(steps.operations), source.classes or 1)


_RESNET_RECIPE = Recipe(
    (recipe.DecodeImage(),), (recipe.RandomResizedCrop(224), recipe.RandomFlip())
)
WORKLOADS = {
    "fcn5": Definition(
        (ROWS,), builtin.DIGITS, _fcn5, Pace(15.3, 1024, "published for a GTX 1080 in dlbench")
    ),
    "alexnet": _convnet(models.alexnet, 224, step_ms=81),
    "overfeat": _convnet(models.overfeat, 231, step_ms=268),
    "vgg-a": _convnet(models.vgg_a, 224, step_ms=529, batch_size=64),
    "googlenet": _convnet(models.googlenet, 224, step_ms=470),
    "resnet50": Definition(
        (IMAGES, ROWS),
        builtin.PHOTOS,
        partial(_on_images, _RESNET_RECIPE, models.resnet50),
        Pace(224, 400, "published for an H100 in MLPerf Storage"),
    ),
    "textcnn": Definition(
        (TEXTS,),
        builtin.SENTENCES,
        _textcnn,
        Pace(500, 64, "reported for a TITAN X by a user of cnn-text-classification-tf"),
        length=56,
        length_of_pace=5600,
    ),
    "char-rnn": Definition(
        (CORPUS,), builtin.CORPUS, _char_rnn, Pace(10, 50, None), length=50, length_of_pace=50
    ),
    "speech": Definition((CLIPS,), builtin.CLIPS, _speech, Pace(20, 32, None)),
}
