"""Examines what the graph of a user's dataset does not spell out: its Python code and its files."""

import copy
import os
import re
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from types import FunctionType, MethodType
from typing import Any

import tensorflow as tf
from tensorflow.python.ops import script_ops

from feedbench.cache import isolation, keys, users_dataset
from feedbench.cache.keys import TRIED
from feedbench.cache.tf_stages import without_autograph
from feedbench.data import randomness, states
from feedbench.data.reach import Reach
from feedbench.errors import FeedbenchError

_WRAPPERS = re.compile(r"tensorflow\.python\.(ops\.script_ops|autograph\..*|data\.ops\..*)")
_CELL = re.compile(r"""[^\r\n\t,;|"']+""")
_HEAD_BYTES = 1 << 16
_READER = re.compile(r"ReadFile|MatchingFiles.*|.*(TextLine|Record|CSV)Dataset.*")
_MOST_MANIFESTS = 64  # more files than this are the samples themselves
_UNSEEN_FILES = "the dataset reads files that are not among `files`. Name their folder there"
_DIFFERS = (
    "This dataset gave different elements when it was read twice, so its Python code is random or "
    "keeps a state, and a cache would keep one pass for every epoch. Augment and shuffle after "
    "cached, and let a generator start afresh each time."
)


def functions_in(graph: Any) -> list[object]:
    """Returns the Python functions that a graph calls, in the order in which they were given."""
    nodes = filter(users_dataset.calls_python, users_dataset.nodes(graph))
    tokens = sorted({node.attr["token"].s.decode() for node in nodes}, key=lambda t: (len(t), t))
    return [each for token in tokens for each in _unwrapped(script_ops._py_funcs.get(token))]


def _unwrapped(value: Any) -> Iterator[object]:
    """Yields the functions inside TensorFlow's wrappers, which hold counters and live iterators."""
    owner = value.__self__ if isinstance(value, MethodType) else value
    if isinstance(owner, FunctionType) and _WRAPPERS.fullmatch(owner.__globals__["__name__"]):
        for cell in owner.__closure__ or ():
            yield from _unwrapped(cell.cell_contents)
    elif _WRAPPERS.fullmatch(type(owner).__module__):
        for name in ("_func", "_generator"):
            yield from _unwrapped(getattr(owner, name, None))
    elif callable(value):
        yield value


def texts_in(graph: Any) -> set[str]:
    """Returns the graph's string constants, any of which may be a path."""
    constants = (node for node in users_dataset.nodes(graph) if node.op == "Const")
    tensors = (n.attr["value"].tensor for n in constants if n.attr["dtype"].type == tf.string)
    # Not make_ndarray, which cannot read texts as DatasetToGraph packs them.
    parsed = (tf.io.parse_tensor(tensor.SerializeToString(), tf.string) for tensor in tensors)
    texts = (text for tensor in parsed for text in tf.reshape(tensor, [-1]).numpy())
    return {text.decode(errors="surrogateescape") for text in texts}


def code_state(
    graph: Any, reach: Reach, named: set[str], given: list[str], first_elements: Callable[[], str]
) -> keys.CodeState:
    """Returns the state of a dataset's code and files. `given` are the user's among the `named`."""
    paths, has_python = set(given), any(map(users_dataset.calls_python, users_dataset.nodes(graph)))
    readers = [node.op for node in users_dataset.nodes(graph) if _READER.fullmatch(node.op)]
    if (has_python or readers[1:] or "ReadFile" in readers) and len(named) <= _MOST_MANIFESTS:
        paths |= _listed_in(named)
    code = keys.code_state(reach, paths, first_elements)
    # One file among those that are read whole may be only the list of the rest.
    too_few = len(code.paths) < (2 if "ReadFile" in readers else bool(readers))
    if too_few and not any(map(os.path.isdir, code.paths)):
        return code._replace(digest=uuid.uuid4().hex, unseen=_UNSEEN_FILES)
    return code


def _listed_in(paths: Iterable[str]) -> set[str]:
    """Returns the files that any manifest among the paths names, from here or from its folder."""
    found: set[str] = set()
    for path in filter(Path.is_file, map(Path, paths)):
        with suppress(OSError), path.open(errors="surrogateescape") as file:
            head = file.read(_HEAD_BYTES)
            if "\0" not in head and _files_named(head, path.parent):
                file.seek(0)
                while lines := file.readlines(_HEAD_BYTES):
                    found |= _files_named("".join(lines), path.parent)
    return found


def _files_named(text: str, folder: Path) -> set[str]:
    names = {name for cell in _CELL.findall(text) for name in (cell.strip(), *cell.split())}
    names = {name for name in names if "/" in name or "." in name}
    found = states.named_by([*names, *(f"{folder}/{name}" for name in names)])
    return {path for path in found if Path(path).is_file()}


class RepeatCheck:
    """Reads a dataset more than once, and refuses it if its Python code gives other elements."""

    def __init__(self, dataset: Any, graph: Any, functions: list[object]) -> None:
        self._dataset, self._graph, self._calls_python = dataset, graph, bool(functions)
        self._may_draw = randomness.may_draw(Reach(*functions, skim=True))

    def first_elements(self) -> str:
        """Returns a digest of the first few elements."""
        before = randomness.global_states()
        first = list(islice(_digests(self._in_order), TRIED))
        if self._calls_python:
            self._require_again(first)
            self._may_draw |= randomness.global_states() != before
        return states.digest(first)

    def rehearse(self) -> None:
        """Compares as many elements as a moment allows, since an error in an epoch comes late."""
        if not self._may_draw or isolation.current:  # a job is being timed
            return
        deadline, first = time.monotonic() + randomness.REHEARSAL_S / randomness.REHEARSALS, []
        for each in _digests(self._in_order):
            first.append(each)
            if time.monotonic() > deadline:
                break
        for _ in range(randomness.REHEARSALS - 1):
            self._require_again(first)

    @without_autograph
    def elements(self) -> Any:
        """Returns the elements to cache. If the code may draw, each is made twice and compared."""

        def compared(element: Any, again: Any) -> Any:
            for one, other in zip(_serialized(element), _serialized(again), strict=True):
                tf.debugging.Assert(tf.equal(one, other), [_DIFFERS])
            return element

        if not self._may_draw:
            return self._dataset
        return tf.data.Dataset.zip(self._in_order, self._in_order).map(compared)

    def _require_again(self, first: list[str]) -> None:
        if list(islice(_digests(self._in_order), len(first))) != first:
            raise FeedbenchError(_DIFFERS)

    @cached_property
    def _in_order(self) -> Any:
        """Returns the dataset with every stage made to deliver its elements in order."""
        dataset, graph = self._dataset, copy.deepcopy(self._graph)
        attributes = (node.attr.get("deterministic") for node in users_dataset.nodes(graph))
        if loose := [each for each in attributes if each and each.s == b"false"]:
            for attribute in loose:
                attribute.s = b"true"
            variant = tf.raw_ops.DatasetFromGraph(graph_def=graph.SerializeToString())
            dataset = tf.data.experimental.from_variant(variant, dataset.element_spec)
        options = tf.data.Options()
        options.deterministic = True
        return dataset.with_options(options)


def _digests(dataset: Any) -> Iterator[str]:
    with suppress(tf.errors.OpError):  # the epoch will meet it too, and may pass over it
        for element in dataset:
            yield states.digest(part.numpy() for part in _serialized(element))


def _serialized(element: Any) -> list[Any]:
    parts = filter(tf.is_tensor, tf.nest.flatten(element, expand_composites=True))
    return [tf.io.serialize_tensor(part) for part in parts if part.dtype.is_numpy_compatible]
