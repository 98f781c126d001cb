"""Fetches a batch from arrays in memory by indexing each once, with all of the batch's indices.

A `__getitem__` is given those indices only if its code does nothing but index arrays and convert
their elements. Such code has no side effects, so it can be tried anywhere.
"""

import array
import dis
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from inspect import getattr_static
from types import CodeType, FunctionType
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves
from torch.utils.data import default_collate

from feedbench.data.reach import codes_in
from feedbench.loader import subsets
from feedbench.loader.sameness import Differs, require_same
from feedbench.loader.verdicts import GATHER, Verdict, Verdicts

_ARRAYS = (torch.Tensor, np.ndarray, np.memmap)
_SCALARS = (type(None), bool, int, float, str, torch.dtype)
_BUILT_INS = {"tuple", "list", "dict", "len", "zip"}
_ELEMENTWISE = {
    *("tensor", "as_tensor", "from_numpy", "array", "asarray", "FloatTensor", "LongTensor"),
    *("float", "double", "half", "long", "int", "bool", "to", "astype", "div", "is_tensor"),
    *("float16", "float32", "float64", "bfloat16", "int32", "int64", "uint8"),
    *("clone", "copy", "detach", "tolist", "items", "values"),
}
_EFFECTS = ("STORE_ATTR", "STORE_GLOBAL", "STORE_SUBSCR", "STORE_SLICE", "DELETE_", "IMPORT_")
_NOT_BY_ELEMENT = ("PUSH_EXC_INFO", "CONTAINS_OP", "FORMAT_")
_CHECKED_SIZES = (3, 7)  # two, so that no other side can pass for the batch's
_MOST_COLUMNS = 256
_FEWEST_ROWS = 3  # fewer are quicker to take one at a time


class _Refused(Exception):
    """Says in a whole sentence why there is no gather."""


class Gather:
    def __init__(self, dataset: Any, collate_fn: Any, verdicts: Verdicts) -> None:
        self._outer, self._dataset, self._verdicts = dataset, subsets.inner(dataset), verdicts
        self._collate_fn = collate_fn
        self._judge()

    def _judge(self) -> None:
        self._readers: list[Callable[[], Any]] = []  # of each value that the dataset's code names
        self.sample_bytes, self.reads_files = 0, False
        try:
            self._vet()
            self._check()
        except _Refused as refusal:
            self._verdicts[GATHER] = Verdict(False, str(refusal))
        else:
            text = "Each array is indexed once for a batch. That gave exactly the dataset's own "
            self._verdicts[GATHER] = Verdict(True, f"{text}{sum(_CHECKED_SIZES)} samples.")
            self._judged = self._values()

    def _values(self) -> list[Any]:
        return [leaf for read in self._readers for leaf in _leaves(read())]

    def batch(self, indices: Sequence[Any]) -> Any:
        """Returns the collated batch, or None to leave it to the dataset, with any error."""
        try:
            if self._verdicts[GATHER].is_used and not _are_same(self._values(), self._judged):
                self._judge()  # a transform has been set, or a flag that leads to other code
            if not self._verdicts[GATHER].is_used:
                return None
            indices = subsets.inner_indices(self._outer, indices)
            if len(indices) < _FEWEST_ROWS:
                return default_collate([self._dataset[index] for index in indices])
            return self._gathered(indices)
        except Exception:
            return None

    def _gathered(self, indices: Sequence[Any]) -> Any:
        rows = np.frombuffer(array.array("q", indices), np.int64)  # which takes only integers
        return _collated(self._dataset[rows], len(rows), set())

    def _vet(self) -> None:
        dataset, name = self._dataset, type(self._dataset).__name__
        function = getattr_static(type(dataset), "__getitem__", None)
        if type(dataset) in _ARRAYS:
            self._require_plain(name, dataset)
        elif type(function) is not FunctionType or subsets.takes_batches(dataset):
            raise _Refused(f"{name} is not a dataset of arrays in memory.")
        else:
            self._vet_code(function)
        if self._collate_fn is not default_collate:
            raise _Refused("Your collate_fn needs each sample by itself.")

    def _vet_code(self, function: FunctionType) -> None:
        code = function.__code__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._watch(name, partial(getattr, cell, "cell_contents"))
        self._require_plain("an argument", function.__defaults__)
        steps = [each for each in _steps(code) if each.opname != "EXTENDED_ARG"]
        for earlier, step, later in zip(steps, steps[1:], steps[2:], strict=False):
            name, sign = step.argval, step.argrepr if step.opname == "BINARY_OP" else ""
            if step.opname.startswith(_EFFECTS) or sign.endswith("="):
                raise self._does_more("changes something in place")
            is_strided = (step.opname, step.arg) == ("BUILD_SLICE", 3)  # blank rows would hide that
            if step.opname.startswith(_NOT_BY_ELEMENT) or sign == "@" or is_strided:
                raise self._does_more("works on a whole sample")
            if sign == "**":
                raise self._does_more("takes a power, whose last bit depends on the array's size")
            if step.opname == "BUILD_LIST" and step.arg and later.opname != "RETURN_VALUE":
                raise self._does_more("makes a list of values")
            if step.opname == "LOAD_GLOBAL":
                if name in function.__globals__ or name not in _BUILT_INS:
                    self._watch(name, partial(function.__globals__.get, name, self))
            elif step.opcode in dis.hasname and _loads(earlier, code.co_varnames[0]):
                self._require_plain(name, getattr_static(self._dataset, name, self))  # no property
                self._watch(name, partial(getattr, self._dataset, name))
            elif step.opcode in dis.hasname and name not in _ELEMENTWISE:
                raise self._does_more(f"uses `{name}`")

    def _watch(self, name: str, read: Callable[[], Any]) -> None:
        self._require_plain(name, read())
        self._readers.append(read)

    def _require_plain(self, name: str, value: Any) -> None:
        kind = type(value)
        if kind in (dict, list, tuple) and len(value) <= _MOST_COLUMNS:
            for each in value.values() if kind is dict else value:
                self._require_plain(name, each)
        elif kind in _ARRAYS:
            self.reads_files |= kind is np.memmap
        elif kind not in _SCALARS and value is not torch and value is not np:
            raise self._does_more(f"uses `{name}`")

    def _does_more(self, what: str) -> _Refused:
        owner = type(self._dataset).__name__
        return _Refused(f"{owner}.__getitem__ does more than index arrays: it {what}.")

    def _check(self) -> None:
        try:
            last = len(self._outer) - 1
            for size in _CHECKED_SIZES:
                some = [last * step // (size - 1) for step in range(size)]
                indices = subsets.inner_indices(self._outer, some)
                expected = default_collate(subsets.samples(self._dataset, indices))
                require_same(self._gathered(indices), expected)
                self.sample_bytes = sum(each.nbytes for each in tree_leaves(expected)) // size
        except Exception as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            raise _Refused(f"The dataset cannot take many indices at once: {cause}.") from None


def _collated(part: Any, size: int, seen: set[int]) -> Any:
    """Returns what `default_collate` would make of the samples. No two parts share memory."""
    if type(part) is dict:
        return {key: _collated(each, size, seen) for key, each in part.items()}
    if type(part) in (tuple, list):
        return [_collated(each, size, seen) for each in part]
    if type(part) not in _ARRAYS or part.shape[:1] != (size,):
        raise Differs("a part of the sample is not an array's row")
    column = (part if type(part) is torch.Tensor else torch.from_numpy(part)).contiguous()
    if (place := column.data_ptr()) in seen:  # as for an autoencoder, whose input is its target
        return column.clone()
    seen.add(place)
    return column


def _leaves(value: Any) -> Sequence[Any]:
    if type(value) not in (dict, list, tuple):
        return (value,)
    parts = value.values() if type(value) is dict else value
    return [leaf for each in parts for leaf in _leaves(each)]


def _are_same(values: list[Any], others: list[Any]) -> bool:
    return len(values) == len(others) and all(map(operator.is_, values, others))


def _loads(step: dis.Instruction, variable: str) -> bool:
    last = step.argval[-1] if type(step.argval) is tuple and step.argval else step.argval
    return ("LOAD_FAST" in step.opname or step.opname == "LOAD_DEREF") and last == variable


def _steps(code: CodeType) -> Iterator[dis.Instruction]:
    return (step for each in codes_in(code) for step in dis.get_instructions(each))
