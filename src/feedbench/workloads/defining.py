"""Makes a Workload from a user's own samples, per-sample functions and model."""

import uuid
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from feedbench.data import limits, randomness, screening
from feedbench.data.found import BadSample
from feedbench.data.own import Form, InParts, OwnSource, as_sample, one_array
from feedbench.data.portable import Portable, place_in_file
from feedbench.data.reach import Reach
from feedbench.data.rows import ArraySource
from feedbench.data.source import Array, Source
from feedbench.data.stored import MappedRows, spread_rows
from feedbench.errors import FeedbenchError, require_count, require_duration
from feedbench.models import catalog as models
from feedbench.units import plural
from feedbench.workloads import recipe, reference
from feedbench.workloads.named import StepTime
from feedbench.workloads.workload import Workload

_ASSUMED_STEP_MS = 20
OWN_DATA = "its own data"  # the origin of a user's samples, unless --data names them
_TRIALS = 8  # enough that a stray coin toss shows
_ALIKE = 3  # so many more samples of the first one's shape show that they do not vary
_MOST_CLASSES = 10_000_000
_ANY_DATASET = "To load such a dataset as it is, use fb.DataLoader, which takes any dataset."


def define_workload(
    name: str,
    samples: Any,
    labels: ArrayLike,
    *,
    load: Callable[[Any], ArrayLike] | None = None,
    augment: Callable[[Array, np.random.Generator], ArrayLike] | None = None,
    torch_model: Callable[[], Any] | None = None,
    tensorflow_model: Callable[[], Any] | None = None,
    batch_size: int = 32,
    step_ms: float | None = None,
    seed: int = 0,
    version: str | None = None,
) -> Workload:
    """Returns a workload whose x is `augment(load(samples[id]), random)` and y is `labels[id]`.

    `load` must give the same array each time, since it is cached. Each model is a function that
    builds one. `step_ms` is the step time to emulate. With a `version`, other runs can use its
    cache; change it when something changes that the samples, the code and their files do not show.
    """
    require_count("The batch size", batch_size)
    require_count("The seed", seed, minimum=0)
    if step_ms is not None:
        require_duration("The step time", step_ms)
    if version is not None and not (isinstance(version, str) and version):
        raise FeedbenchError(f'`version` must be a name such as "train-1", not {version!r}.')
    if hasattr(samples, "iloc"):  # pandas would look `[n]` up by label, and the labels go by place
        samples = samples.to_numpy()
    y = _labels(labels, samples)
    regression = y.dtype.kind == "f"
    facts = {"labels": y, "classes": None if regression else int(y.max()) + 1, "origin": OWN_DATA}
    if load is None and augment is None and _is_ready(samples):
        source, steps = _of_rows(samples, facts)
    else:
        functions = _portable(load, "load"), _portable(augment, "augment")
        definition = f"{recipe.VERSIONED}{name} {version}" if version else uuid.uuid4().hex
        source, steps = _of_samples(samples, *functions, definition, facts)
    shape = recipe.shape_after(steps.operations)
    given = {"torch": torch_model, "tensorflow": tensorflow_model}
    builders = {key: made for key in given if (made := _portable(given[key], f"{key}_model"))}
    if builders:
        model = models.own(shape, builders, regression=regression)
    else:
        model = models.probe(shape, source.classes or y[0].size, regression=regression)
    known_from = None if step_ms is None else "set by the workload"
    step = StepTime(step_ms or _ASSUMED_STEP_MS, int(batch_size), known_from)
    return Workload(
        str(name), int(batch_size), int(seed), source, steps, model, step, has_model=bool(builders)
    )


def _labels(labels: ArrayLike, samples: Any) -> Array:
    is_indexed = hasattr(samples, "__len__") and hasattr(samples, "__getitem__")
    if not is_indexed or isinstance(samples, str):
        raise FeedbenchError(
            f"`samples` must be a list, or have a length and take an index; not {samples!r:.60}."
        )
    try:
        y = np.asarray(labels)
    except ValueError as error:
        raise FeedbenchError("The labels differ in shape. Make them alike.") from error
    if not y.ndim or len(y) != len(samples) or not len(y):
        count = plural(len(y) if y.ndim else 0, "label")
        raise FeedbenchError(
            f"There are {count} for {plural(len(samples), 'sample')}. Give one each."
        )
    if y.dtype.kind == "f":
        if not (finite := np.isfinite(y).reshape(len(y), -1).all(axis=1)).all():
            raise FeedbenchError(
                f"Label {finite.argmin()} is NaN or infinite. Leave its sample out."
            )
        return y.astype(np.float32)
    if y.dtype.kind not in "biu" or y.ndim > 1 or not 0 <= y.min() <= y.max() < _MOST_CLASSES:
        raise FeedbenchError(
            "Each label must be a class's number from 0, or else floats, for a regression."
        )
    return y.astype(np.int64)


def _portable(function: Any, role: str) -> Portable | None:
    if function is None:
        return None
    is_a_model = hasattr(function, "state_dict") or hasattr(function, "trainable_variables")
    if not callable(function) or (
        role.endswith("model") and is_a_model and not isinstance(function, type)
    ):
        raise FeedbenchError(f"`{role}` must be a function, not a {type(function).__name__}.")
    return Portable(function, role)


def _is_ready(samples: Any) -> bool:
    """Returns whether the samples are rows that can be gathered a batch at a time, as they are."""
    if not isinstance(samples, np.ndarray) or samples.ndim < 2 or samples.dtype.kind not in "buif":
        return False
    is_scattered = place_in_file(samples) and not samples.flags.c_contiguous
    return as_sample(samples[0]).dtype == samples.dtype and not is_scattered


def _of_rows(array: Array, facts: dict[str, Any]) -> tuple[Source, recipe.Recipe]:
    """Returns the source and recipe of rows that are gathered as they are.

    Rows with NaN or infinity get a warning, since an error would leave --skip-bad nothing to skip.
    """
    place = place_in_file(array)
    rows = MappedRows(place[0], array.shape, array.dtype, place[1]) if place else np.asarray(array)
    source = ArraySource(array=rows, **facts)
    is_checked = array.dtype.kind == "f" and not (place and rows.nbytes > limits.HELD_BYTES)
    verdicts = screening.verdicts(source, range(len(source))) if is_checked else ()
    if bad := [row for row, error in verdicts if error]:
        warnings.warn(
            f"NaN or infinity is in {plural(len(bad), 'sample')}, such as sample {bad[0]:,}. "
            "A builder delivers them as they are, and a comparison needs them left out.",
            RuntimeWarning,
            stacklevel=3,
        )
    return source, recipe.Recipe((), (recipe.Loaded(array.shape[1:], array.dtype, ""),))


def _of_samples(
    samples: Any,
    load: Portable | None,
    augment: Portable | None,
    definition: str,
    facts: dict[str, Any],
) -> tuple[Source, recipe.Recipe]:
    """Returns the source and recipe of samples that load one by one.

    The first that loads sets the shapes and dtypes.
    """
    rows, is_plain = np.arange(len(samples)), isinstance(samples, list | tuple | np.ndarray)
    every = Portable(samples, "samples")
    loading = [_skimmed(each) for each in (None if is_plain else every, load) if each]
    facts = facts | {"may_draw": any(map(randomness.may_draw, loading))}
    source = OwnSource(
        samples=every, is_plain=is_plain, places=rows, numbers=rows, load=load, **facts
    )
    first, row = _first(source)
    if source.may_draw:
        with suppress(BadSample):  # it is named when a batch needs it
            role = "load" if load else "samples"
            randomness.refuse_seeding(role, lambda step: source.sample((row + step) % len(source)))
    form = Form((None,) * first.ndim if augment else first.shape, first.dtype)
    loaded = recipe.Loaded(form.shape, form.dtype, definition)
    after = (_tried(augment, first, source.name_of(row)),) if augment else ()
    _require_one_shape(source, row, after, after[0].shape if after else first.shape)
    return replace(source, form=form), recipe.Recipe((loaded,), after)


def _first(source: OwnSource) -> tuple[Array, int]:
    """Returns the first sample that loads, and its row. Samples that are in parts are refused."""
    try:
        return source.sample(0), 0
    except InParts as parts:
        where, what = parts.bad.where, parts.bad.cause.removeprefix("it is ")
        key = "KEY" if what.startswith("a dict") else "0"
        way = f"Let `load` return only that, as `load=lambda sample: sample[{key}]` does"
        raise FeedbenchError(
            f"{'After `load`' if source.load else 'In `samples`'}, {where} is {what}, but x must "
            f"be one array of numbers. {way}, and give y in `labels`. {_ANY_DATASET}"
        ) from None
    except BadSample:
        return source.sample(row := screening.first_good(source)), row


def _require_one_shape(
    source: OwnSource, first: int, after: tuple[recipe.Augment, ...], due: tuple[int, ...]
) -> None:
    """Refuses samples that vary in shape. One odd sample is only a bad one."""
    shapes = {}
    for row in spread_rows(len(source), _TRIALS).tolist():
        with suppress(Exception):  # it is named when a batch needs it
            x = source.sample(row)
            shapes[row] = reference.apply(after, x, {"seed": 0, "stream": 0}).shape
        if [*shapes.values()] == [due] * _ALIKE:  # loading may be slow
            return
    if len(odd := [row for row, shape in shapes.items() if shape != due]) > 1:
        raise FeedbenchError(
            f"The samples vary in shape: {source.name_of(first)} gives {due}, and "
            f"{source.name_of(odd[0])} gives {shapes[odd[0]]}. A batch stacks them, so pad, cut or "
            f"resize each to one shape in `{'augment' if after else 'load'}`. {_ANY_DATASET}"
        )


def _skimmed(code: Portable) -> Reach:
    """Returns what the code reaches, and refuses it if it may seed a global generator."""
    reach = Reach(code.unused(), skim=True)
    randomness.refuse_named_seeding(code.role, reach)
    return reach


def _tried(augment: Portable, sample: Array, name: str) -> recipe.Augment:
    """Tries `augment` on one sample, and returns its operation if it is repeatable."""
    trial = [recipe.Augment(lambda *given: one_array(augment(*given)).copy(), (), sample.dtype)]

    def augmented(seed: int) -> Array:
        try:
            return reference.apply(trial, sample, {"seed": seed, "stream": 0})
        except InParts as parts:
            raise FeedbenchError(f"`augment` must give only x, not {parts}.") from None
        except Exception as error:
            raise FeedbenchError(
                f"`augment` raised {type(error).__name__} for {name}: {error}. It is called with "
                "the loaded array and a NumPy generator."
            ) from error

    _skimmed(augment)
    x, *again = (augmented(0) for _ in range(_TRIALS))
    randomness.refuse_seeding("augment", augmented)
    if x.dtype.kind not in "buif":
        raise FeedbenchError(f"`augment` must give an array of numbers, not {x.dtype}.")
    if any(each.tobytes() != x.tobytes() for each in again):
        raise FeedbenchError(
            "`augment` gave different arrays for the same sample and generator, so no two "
            "pipelines could agree. Draw only from its second argument."
        )
    return recipe.Augment(augment.array, x.shape, x.dtype)
