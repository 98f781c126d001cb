"""Finds what the script changes in its dataset after persistent workers have copied it."""

from __future__ import annotations

import time
import types
from typing import Any

from ..data import bytecode, snapshots
from ..data.snapshots import ATTRIBUTE, ITEM, METHOD, OWNER, VARIABLE, Path, Snapshot
from ..facts import Site
from ..facts.worker_state import MISSED_CHANGES, MissedChange
from ..hook import Hook
from ..loader import Loader
from ..recorder import Recorder
from .loader import DataLoaders

_ALWAYS_COMPARED = 4  # passes
_SHARE_OF_TIME = 0.0005  # that comparing may take after those
_MOST_JUDGED = 64  # changes


class _Copy:
    """The state that one loader's workers were started with."""

    def __init__(self, source: Any) -> None:
        self.source_id, self.snapshot = id(source), snapshots.of_loader(source)
        self.passes = 1
        self.next_look = 0.0
        self.harmless: set[Path] = set()


class Changes:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._generation = -1

    def opening(self, loader: Loader, source: Any) -> None:
        if not (loader.facts["workers"] and getattr(source, "persistent_workers", False)):
            return
        if self._generation != self._recorder.generation:
            self._generation = self._recorder.generation
            self._copies: dict[Loader, _Copy] = {}
            self._missed: dict[Loader, MissedChange] = {}
            self._recorder.add_section(MISSED_CHANGES, lambda: list(self._missed.values()))
        if loader in self._missed:
            return
        copy, began = self._copies.get(loader), time.monotonic()
        if not copy or copy.source_id != id(source) or getattr(source, "_iterator", None) is None:
            self._copies[loader] = _Copy(source)
            return
        if began >= copy.next_look or copy.passes <= _ALWAYS_COMPARED:
            if missed := _missed(loader, copy, snapshots.of_loader(source)):
                self._missed[loader] = missed
            copy.next_look = began + (time.monotonic() - began) / _SHARE_OF_TIME
        copy.passes += 1


def _missed(loader: Loader, copy: _Copy, now: Snapshot) -> MissedChange | None:
    for path in snapshots.changes(copy.snapshot, now):
        if path in copy.harmless or len(copy.harmless) >= _MOST_JUDGED:
            continue
        does_matter, site = matters(path, copy.snapshot, now)
        if not does_matter:
            copy.harmless.add(path)
            continue
        named = max(at for at, (kind, _) in enumerate(path) if kind in (ATTRIBUTE, VARIABLE))
        texts = [snapshots.text(each[path]) for each in (copy.snapshot, now)]
        before, after = texts if named == len(path) - 1 and all(texts) else (None, None)
        return {
            "loader": loader.number,
            "name": name_of(path[: named + 1]),
            "before": before,
            "after": after,
            "passes": copy.passes,
            "site": site,
        }
    return None


def matters(path: Path, before: Snapshot, after: Snapshot) -> tuple[bool, Site | None]:
    """Tells whether the making of a sample reads what changed, and where. What it writes itself,
    such as a cache or a counter, does not count, since each worker keeps its own.
    """
    uses, site = bytecode.Uses(), None
    for depth in range(1, len(path)):
        holder, (kind, key) = after[path[:depth]], path[depth]
        if holder.kind is types.FunctionType:
            uses.add(holder.state)
        else:
            uses.add_class(holder.kind)
        if path[depth] == OWNER:  # a bound method is one more way into its object
            method = after[(*path[:depth], METHOD)]
            if method.kind is types.FunctionType:
                uses.add(method.state)
        elif type(key) is str and key not in bytecode.ENTRIES:
            read = {VARIABLE: uses.variables, ITEM: uses.keys}.get(kind, uses.read)
            if key not in read:
                return False, None
            site = read[key] or site
    named = max(at for at, (kind, _) in enumerate(path, 1) if kind in (ATTRIBUTE, VARIABLE))
    old, new = before[path[:named]], after[path[:named]]
    is_in_place = old.identity and old.identity == new.identity
    is_own = any(key in uses.assigned for kind, key in path[1:] if kind in (ATTRIBUTE, VARIABLE))
    if is_own or (is_in_place and path[named - 1][1] in uses.mutable):
        return False, None
    return not _is_passed_on(path, after), site


def _is_passed_on(path: Path, now: Snapshot) -> bool:
    """Tells whether a library's wrapper, such as Accelerate's, only keeps a copy of an epoch that
    it gives to the dataset within. That dataset is judged by itself.
    """
    holder, inner = now.get(path[:-1]), now.get((*path[:-1], (ATTRIBUTE, "dataset")))
    if not (holder and inner and path[-1] == (ATTRIBUTE, "epoch")):
        return False
    return not snapshots.is_users(holder.kind)


def name_of(path: Path) -> str:
    name = ""
    for kind, key in path:
        if kind == VARIABLE:
            name = key
        elif kind == ATTRIBUTE:
            name += f".{key}" if name else key
        elif kind == ITEM:
            name += f"[{key!r}]"
    return name


def install(recorder: Recorder, hook: Hook) -> None:
    changes = Changes(recorder)
    recorder.shared[DataLoaders].on_opening.append(lambda *its: hook.call(changes.opening, *its))
