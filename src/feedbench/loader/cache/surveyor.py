"""Surveys a dataset where its loader would call it, since it may open files that none can share."""

import multiprocessing
import os
import signal
import weakref
from contextlib import suppress
from multiprocessing.connection import wait
from typing import Any

import torch
from torch.utils.data._utils import worker

from feedbench.loader import subsets
from feedbench.loader.cache.survey import NothingToKeep, Survey, survey


class Surveyor:
    """Surveys the dataset as it is now, in a process like a worker if the loader has workers."""

    def __init__(self, loader: Any) -> None:
        self._dataset, self._timeout, self._pipe = loader.dataset, loader.timeout or None, None
        if loader.num_workers:
            context = loader.multiprocessing_context or torch.multiprocessing
            self._pipe, theirs = context.Pipe()
            arguments = theirs, loader.dataset, loader.num_workers, loader.worker_init_fn
            process = context.Process(target=_as_worker, args=arguments, daemon=True)
            with theirs:
                process.start()
            weakref.finalize(self, _end, os.getpid(), process)

    def survey(self, last: Survey | None) -> Survey:
        found: Survey | str = "The worker that was to try a few samples gave no answer."
        if not self._pipe:
            found = _tried(self._dataset, last)
        else:
            with suppress(EOFError, OSError):
                self._pipe.send(last)
                found = self._pipe.recv() if self._pipe.poll(self._timeout) else found
        if isinstance(found, str):
            raise NothingToKeep(found)
        return found


def _tried(dataset: Any, last: Survey | None) -> Survey | str:
    try:
        return survey(subsets.inner(dataset), last)
    except NothingToKeep as reason:
        return str(reason)
    except Exception as error:
        return f"Trying a few samples raised {error!r}."


def _as_worker(pipe: Any, dataset: Any, workers: int, start: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # or the script's own handler would run here too
    torch.set_num_threads(1)  # a fork has none of its parent's threads
    worker._worker_info = worker.WorkerInfo(id=0, num_workers=workers, seed=0, dataset=dataset)
    parent: Any = multiprocessing.parent_process()
    with suppress(Exception):  # the real workers will report it
        if start:
            start(0)
        while wait([pipe, parent.sentinel]) == [pipe]:
            pipe.send(_tried(dataset, pipe.recv()))


def _end(owner: int, process: Any) -> None:
    if os.getpid() == owner:
        process.kill()
        process.join()
