"""Decides which batches were trained on, from when gradients are taken."""

from __future__ import annotations

from .loader import Loader

_REGULAR_WITHIN = 4  # updates


class Credit:
    def __init__(self) -> None:
        self.steps = 0
        self.waiting: dict[Loader, int] = {}  # the batches since the latest gradients
        self._updates = 0
        self._joined_at: dict[Loader, int] = {}

    def settle(self, latest: Loader | None) -> None:
        """The `latest` loader fed these gradients. Another did too if it keeps coming before
        gradients, as a second domain's does and an occasional validation batch does not.
        """
        self._updates += 1
        for loader, batches in self.waiting.items():
            if loader is latest:
                loader.trained += batches
                self.steps += batches
            elif not loader.evaluated:
                since = self._updates - self._joined_at.get(loader, -_REGULAR_WITHIN)
                loader.trained += batches * (since <= _REGULAR_WITHIN)
                self._joined_at[loader] = self._updates
        self.waiting.clear()
