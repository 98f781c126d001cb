"""Fetches the samples of a batch side by side, if they mostly wait on storage."""

from collections.abc import Callable
from typing import Any

from feedbench.loader.verdicts import Verdicts


class InFlight:
    def __init__(self, dataset: Any, verdicts: Verdicts) -> None:
        self._dataset, self._verdicts = dataset, verdicts

    def samples(self, get: Callable[[slice], Any], count: int) -> Any:
        """Returns a batch's `count` samples. `get` fetches those at some of its places."""
        return get(slice(0, count))
