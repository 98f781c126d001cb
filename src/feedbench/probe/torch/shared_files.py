"""Finds files that forked workers read through one position, which they inherit from the script.

A position that moves does not say who moved it. So a worker that has inherited a file has the calls
of up to three early fetches traced. This needs Linux, where alone DataLoaders fork by default.
"""

from __future__ import annotations

import gc
import io
import os
import stat
import sys
from types import FrameType, GeneratorType
from typing import Any, Iterator

from .. import handlers, places
from ..facts import Site
from ..facts.worker_state import SHARED_FILES, SharedFile
from ..hook import Hook
from ..loader import Loader
from ..recorder import Recorder
from .loader import DataLoaders

_OPENINGS_CHECKED, _FETCHES_CHECKED, _FETCHES_TRACED = 2, 8, 3
_MOST_EVENTS = 10_000  # in one traced fetch
_MOST_LISTED, _MOST_FILES, _OBJECTS_SEARCHED = 1024, 128, 200
_READS = {"seek", "read", "read1", "readinto", "readinto1", "readline", "readlines", "peek"}
_LOCKS = {"acquire": 1, "__enter__": 1, "release": -1, "__exit__": -1}
_NO_DATA = ("/dev/shm/", "/proc/", "/sys/", "/memfd:")


class _Inherited:
    """The files that one worker began with, and its use of them."""

    def __init__(self, hook: Hook, owner: int) -> None:
        self._hook, self._owner = hook, owner
        self.paths = dict(_readable_files())
        self._starts = self._positions()
        self.moved: set[int] = set()
        self.used: dict[int, Site | None] = {}
        self.fetches = self._traced = self._events = self._locks = 0
        self._before_call: dict[int, int] = {}

    def begin(self) -> None:
        is_suspect = not self.fetches or self.moved
        if is_suspect and self._traced < _FETCHES_TRACED and sys.getprofile() is None:
            self._traced, self._events, self._locks = self._traced + 1, 0, 0
            sys.setprofile(self._event)

    def end(self, stream: Any) -> None:
        self._stop_tracing()
        self.fetches += 1
        now = self._positions()
        self.moved.update(each for each in now if now[each] != self._starts.get(each))
        if self.moved and not self._locks:
            for descriptor, site in _iterated(stream):
                self.used.setdefault(descriptor, site)
        for descriptor in (self.moved | self.used.keys()) & self.paths.keys():
            if not self._is_still_shared(descriptor):
                del self.paths[descriptor]
        self.moved &= self.paths.keys()

    def _stop_tracing(self) -> None:
        if getattr(sys.getprofile(), "__self__", None) is self:
            sys.setprofile(None)

    def _event(self, frame: FrameType, event: str, called: Any) -> None:
        self._events += 1
        if self._events > _MOST_EVENTS or not self._hook.on:
            self._stop_tracing()
        elif event in ("c_call", "c_return") or frame.f_code.co_name in _LOCKS:
            self._hook.call(self._note, frame, event, called)

    def _note(self, frame: FrameType, event: str, called: Any) -> None:
        if event == "call" and frame.f_globals.get("__name__") == "multiprocessing.managers":
            self._locks += _LOCKS[frame.f_code.co_name]
        if not event.startswith("c_") or frame.f_code.co_filename.startswith(places.PROBE):
            return
        name, owner = called.__name__, called.__self__
        if called is os.read or called is os.lseek:  # whose arguments a trace is not given
            now = self._positions()
            moved = [each for each in now if now[each] != self._before_call.get(each)]
            self._before_call = now
            if event == "c_return" and len(moved) == 1:
                self._use(moved[0], frame)
        elif event == "c_return":
            return
        elif name in _READS:
            self._use(_descriptor(owner), frame)
        elif type(owner).__name__ == "SemLock":
            self._locks += _LOCKS.get(name, 0)
        elif name in ("flock", "lockf"):
            self._locks += 1

    def _use(self, descriptor: int | None, frame: FrameType) -> None:
        if descriptor in self.paths and descriptor not in self.used and self._locks <= 0:
            file, line, *_ = places.place_of(places.stack_of(frame))
            self.used[descriptor] = (file, line) if file and line else None

    def _positions(self) -> dict[int, int]:
        positions = {}
        for descriptor in self.paths:
            with handlers.suppress(OSError):  # the worker has closed it
                positions[descriptor] = os.lseek(descriptor, 0, os.SEEK_CUR)
        return positions

    def _is_still_shared(self, descriptor: int) -> bool:
        """Tells it from a file that the worker has opened itself, under the same number."""
        with handlers.suppress(OSError):
            before = self._owners_position(descriptor)
            own = os.lseek(descriptor, 0, os.SEEK_CUR)
            return own == before or self._owners_position(descriptor) != before
        return False

    def _owners_position(self, descriptor: int) -> int:
        with open(f"/proc/{self._owner}/fdinfo/{descriptor}", "rb", 0) as facts:
            return int(facts.read(64).split()[1])


class SharedFiles:
    def __init__(self, recorder: Recorder, hook: Hook) -> None:
        self._recorder, self._hook = recorder, hook
        self._openings: dict[Loader, int] = {}
        self._opening: tuple[int, int, int] | None = None  # which a forked worker inherits

    def opening(self, loader: Loader, source: Any) -> None:
        count = self._openings[loader] = self._openings.get(loader, 0) + 1
        is_checked = loader.facts["workers"] > 1 and count <= _OPENINGS_CHECKED
        self._opening = (os.getpid(), loader.number, count) if is_checked else None

    def worker_starts(self, *_: Any, **__: Any) -> None:
        if not self._opening or self._opening[0] != os.getppid():
            return
        self._pass, self._files = self._opening, _Inherited(self._hook, self._opening[0])
        self._found: list[SharedFile] = []
        if self._files.paths:
            self._recorder.add_section(SHARED_FILES, lambda: self._found)
            fetch = sys.modules["torch.utils.data._utils.fetch"]
            for fetcher in (fetch._MapDatasetFetcher, fetch._IterableDatasetFetcher):
                self._hook.observe(fetcher, "fetch", self.fetching, self.fetched)

    def fetching(self, fetcher: Any, *_: Any, **__: Any) -> Any:
        if self._files.fetches >= _FETCHES_CHECKED or not self._files.paths:
            return None
        self._files.begin()
        return fetcher

    def fetched(self, fetcher: Any, *_: Any) -> None:
        files, (owner, loader, opening) = self._files, self._pass
        files.end(getattr(fetcher, "dataset_iter", None))
        found: list[SharedFile] = [
            {
                "owner": owner,
                "loader": loader,
                "opening": opening,
                "descriptor": descriptor,
                "path": files.paths[descriptor],
                "moved": descriptor in files.moved,
                "site": site,
            }
            for descriptor, site in files.used.items()
            if descriptor in files.paths
        ]
        if found != self._found:
            self._found = found
            self._recorder.save()  # wrong bytes may soon end the run


def _readable_files() -> Iterator[tuple[int, str]]:
    """Yields the regular files that are open for reading, leaving out logs and shared tensors."""
    if not os.path.isdir("/proc/self/fd"):
        return
    found = 0
    for descriptor in sorted(map(int, os.listdir("/proc/self/fd")))[3:_MOST_LISTED]:
        with handlers.suppress(OSError):  # the listing's own is closed by now
            link = f"/proc/self/fd/{descriptor}"
            is_readable = os.lstat(link).st_mode & stat.S_IRUSR
            if is_readable and stat.S_ISREG(os.fstat(descriptor).st_mode) and found < _MOST_FILES:
                path = os.readlink(link)
                if not path.startswith(_NO_DATA):
                    found += 1
                    yield descriptor, path


def _descriptor(file: Any) -> int | None:
    if type(file) is io.TextIOWrapper:
        file = file.buffer
    if type(file) in (io.BufferedReader, io.BufferedRandom):
        file = file.raw
    return file.fileno() if type(file) is io.FileIO and not file.closed else None


def _iterated(stream: Any) -> Iterator[tuple[int, Site | None]]:
    """Yields the files that a stream is looping over, which takes no call that a trace is shown."""
    queue: list[tuple[Any, Site | None]] = [(stream, None)]
    seen: set[int] = set()
    for iterator, site in queue:
        if id(iterator) in seen or len(seen) >= _OBJECTS_SEARCHED:
            continue
        seen.add(id(iterator))
        if (descriptor := _descriptor(iterator)) is not None:
            yield descriptor, site
            continue
        held = gc.get_referents(iterator)
        if type(iterator) is GeneratorType and (frame := iterator.gi_frame):
            held += gc.get_referents(frame)  # which holds the variables, before Python 3.11
            if places.is_users(frame.f_code.co_filename):
                site = frame.f_code.co_filename, frame.f_lineno
        else:  # `map` and `zip` keep theirs in a tuple
            held += [x for each in held if type(each) is tuple for x in each[:_MOST_FILES]]
        queue += [(each, site) for each in held if hasattr(type(each), "__next__")]


def install(recorder: Recorder, hook: Hook) -> None:
    files = SharedFiles(recorder, hook)
    recorder.shared[DataLoaders].on_opening.append(lambda *its: hook.call(files.opening, *its))
    hook.observe(sys.modules["torch.utils.data._utils.worker"], "_worker_loop", files.worker_starts)
