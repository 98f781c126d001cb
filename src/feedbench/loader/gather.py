"""Fetches a batch from arrays in memory by indexing each once, with all of the batch's indices.

A `__getitem__` is given those indices only if its code does nothing but index arrays and convert
their elements. Such code has no side effects, so it can be tried anywhere.
"""

import array
import dis
from collections.abc import Iterator, Sequence
from inspect import getattr_static
from types import CodeType, FunctionType
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.data import default_collate, default_convert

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


class _Refused(Exception):
    """Its text is a whole sentence on why there is no gather."""


class Gather:
    def __init__(self, dataset: Any, collate_fn: Any, verdicts: Verdicts) -> None:
        self._outer, self._dataset, self._verdicts = dataset, subsets.inner(dataset), verdicts
        self._attributes: set[str] = set()  # of the dataset, that its code reads
        self.sample_bytes, self.reads_files = 0, False
        try:
            self._vet(collate_fn)
            self._check()
        except _Refused as refusal:
            verdicts[GATHER] = Verdict(False, str(refusal))
        else:
            text = "Each array is indexed once for a batch. That gave exactly the dataset's own "
            verdicts[GATHER] = Verdict(True, f"{text}{sum(_CHECKED_SIZES)} samples.")

    def batch(self, indices: Sequence[Any]) -> Any:
        """Returns the collated batch, or None to leave it to the dataset, with any error."""
        if not self._verdicts[GATHER].is_used:
            return None
        try:
            for name in self._attributes:  # a transform may have been set since
                self._require_plain(name, getattr(self._dataset, name))
            return self._gathered(subsets.inner_indices(self._outer, indices))
        except Exception:
            return None

    def _gathered(self, indices: Sequence[Any]) -> Any:
        rows = np.frombuffer(array.array("q", indices), np.int64)  # which takes only integers
        batch = default_convert(self._dataset[rows])
        if any(len(column) != len(rows) for column in tree_leaves(batch)):
            raise Differs("a part of the sample does not depend on the index")
        return tree_map_only(torch.Tensor, torch.Tensor.contiguous, batch)

    def _vet(self, collate_fn: Any) -> None:
        dataset, name = self._dataset, type(self._dataset).__name__
        function = getattr_static(type(dataset), "__getitem__", None)
        if type(dataset) in _ARRAYS:
            self._require_plain(name, dataset)
        elif type(function) is not FunctionType or subsets.takes_batches(dataset):
            raise _Refused(f"{name} is not a dataset of arrays in memory.")
        else:
            self._vet_code(function)
        if collate_fn is not default_collate:
            raise _Refused("Your collate_fn needs each sample by itself.")

    def _vet_code(self, function: FunctionType) -> None:
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            self._require_plain(name, cell.cell_contents)
        for default in function.__defaults__ or ():
            self._require_plain("an argument", default)
        for step in _steps(function.__code__):
            name, is_operator = step.argval, step.opname == "BINARY_OP"
            if step.opname.startswith(_EFFECTS) or (is_operator and step.argrepr.endswith("=")):
                raise self._does_more("changes something in place")
            if step.opname.startswith(_NOT_BY_ELEMENT) or (is_operator and step.argrepr == "@"):
                raise self._does_more("works on a whole sample")
            if step.opname == "LOAD_GLOBAL":
                if name in function.__globals__ or name not in _BUILT_INS:
                    self._require_plain(name, function.__globals__.get(name, self))
            elif step.opcode in dis.hasname:
                value = getattr_static(self._dataset, name, self)
                if value is not self or name not in _ELEMENTWISE:
                    self._require_plain(name, value)
                    self._attributes.add(name)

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


def _steps(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _steps(constant)
