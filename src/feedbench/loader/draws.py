"""Saves and restores the random generators that a dataset may draw from."""

import pickle
import random
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch

from feedbench.probe import objects

_DEPTH, _LONGEST_LIST = 4, 32
_Access = tuple[Callable[[], Any], Callable[[Any], Any]]  # reads a state, and sets one


class Generators:
    """The global generators, and those that a dataset, its transforms or its module hold."""

    def __init__(self, dataset: object) -> None:
        module = getattr(getattr(type(dataset), "__getitem__", None), "__globals__", {})
        seen: set[int] = set()
        self._accesses: list[_Access] = [
            (random.getstate, random.setstate),
            (partial(np.random.get_state, legacy=False), np.random.set_state),
            _of_torch(torch.default_generator),
            *_held_by(dataset, _DEPTH, seen),
            *(access for each in list(module.values()) for access in _held_by(each, 0, seen)),
        ]

    def states(self) -> bytes:
        """Returns all their states. Equal results mean that nothing was drawn in between."""
        return pickle.dumps([read() for read, _ in self._accesses])

    def restore(self, states: bytes) -> None:
        for (_, write), state in zip(self._accesses, pickle.loads(states), strict=True):
            write(state)


def _of_torch(generator: Any) -> _Access:
    return (
        lambda: generator.get_state().numpy(),
        lambda state: generator.set_state(torch.from_numpy(state)),
    )


def _held_by(value: Any, depth: int, seen: set[int]) -> Iterator[_Access]:
    if id(value) in seen:
        return
    seen.add(id(value))
    kind = type(value)
    if issubclass(kind, torch.Generator):
        yield _of_torch(value)
    elif issubclass(kind, np.random.Generator):
        bits = value.bit_generator
        yield partial(getattr, bits, "state"), partial(setattr, bits, "state")
    elif issubclass(kind, np.random.RandomState):
        yield partial(value.get_state, legacy=False), value.set_state
    elif kind is random.Random:
        yield value.getstate, value.setstate
    elif depth:
        for each in _parts_of(value):
            yield from _held_by(each, depth - 1, seen)


def _parts_of(value: Any) -> list[Any]:
    if type(value) in (list, tuple):
        return list(value[:_LONGEST_LIST])
    if type(value) is dict:
        return list(islice(value.values(), _LONGEST_LIST))
    return list(objects.attributes(value).values())
