"""A contender is one builder at one setting, in a process group that runs only in its turns.

Between turns the group is stopped. So it takes no CPU from the others and cannot prefetch for
free, and each turn carries on in the steady state in which the last one ended.
"""

import gc
import multiprocessing
import os
import signal
import time
from contextlib import suppress
from itertools import islice

import psutil

from feedbench.commands.compare.checks import values
from feedbench.devices.batches import to_array

CHECKED_SAMPLES = 80
WARM_UP_S = 0.2
PATIENCE_S = 60


class LeftOutError(Exception):
    pass


class Contender:
    def __init__(self, rival, setting, work, warm_epochs):
        """Checks it and warms it up, after the `warm_epochs` that fill and map a cache."""
        self.rival, self.setting = rival, setting
        self._pipe, theirs = multiprocessing.Pipe()
        self._process = multiprocessing.get_context("fork").Process(
            target=_serve, args=(theirs, rival.build, setting, work, warm_epochs)
        )
        self._process.start()
        theirs.close()
        try:
            for batch in self._answer():
                if problem := (rival.check or _problem)(work, batch, warm_epochs):
                    raise LeftOutError(f"differs: {problem}")
            self.samples_per_s(WARM_UP_S)  # uses up what it prefetched while it was starting
        except BaseException:
            self.close()
            raise

    def __str__(self):
        return ":".join([self.rival.name, *(f"{k}={v}" for k, v in self.setting.items())])

    def samples_per_s(self, seconds):
        self._pipe.send((time.monotonic(), seconds))
        os.killpg(self._process.pid, signal.SIGCONT)
        return self._answer()

    def close(self):
        if self._pipe.closed:
            return
        with suppress(OSError):
            self._pipe.send(None)
            os.killpg(self._process.pid, signal.SIGCONT)
        self._pipe.poll(10)
        with suppress(ProcessLookupError):
            # Not SIGKILL: multiprocessing's tracker outlives this, and removes Grain's semaphores.
            os.killpg(self._process.pid, signal.SIGTERM)
            os.killpg(self._process.pid, signal.SIGCONT)
        self._process.join()
        self._pipe.close()

    def _answer(self):
        try:
            answer = self._pipe.recv() if self._pipe.poll(PATIENCE_S) else TimeoutError("it hung")
        except EOFError:
            answer = ChildProcessError("its process died")
        if isinstance(answer, Exception):
            raise LeftOutError(f"failed: {answer}")
        process = psutil.Process(self._process.pid)
        while process.status() not in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE):
            time.sleep(0.001)
        return answer


def rates_in_turns(contenders, turns, seconds):
    """Each contender's rate in each round. The order alternates, which cancels a steady drift."""
    rates = {each: [] for each in contenders}
    for turn in range(turns):
        for each in contenders[:: -1 if turn % 2 else 1]:
            rates[each].append(each.samples_per_s(seconds))
    return rates


def _problem(work, batch, epoch):
    problem = values.layout_problem(work, batch) or values.content_problem(work, batch, epoch)[0]
    return problem and problem.text


def _serve(pipe, build, setting, work, warm_epochs):
    os.setpgid(0, 0)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    multiprocessing.set_start_method("fork", force=True)
    gc.freeze()  # or collections would walk the modules of all the other rivals
    try:
        batches = iter(build(work, **setting))
        answer = _to_check(batches, work, warm_epochs)
        while True:
            pipe.send(answer)
            os.killpg(0, signal.SIGSTOP)
            if (turn := pipe.recv()) is None:
                break
            answer = work.batch_size * _steps_per_s(batches, *turn, _lanes(setting))
        getattr(batches, "close", lambda: None)()
        del batches  # workers that are ended in mid-batch leave shared memory behind
        answer = None
    except Exception as error:
        answer = RuntimeError(f"{type(error).__name__}: {error}")
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # SPDL's handler would print a stack
    with suppress(OSError):
        pipe.send(answer)
    os.killpg(0, signal.SIGTERM)


def _to_check(batches, work, warm_epochs):
    # Clear of the epoch's edge, since some loaders deliver batches as they are finished.
    first = warm_epochs * work.steps_per_epoch() + (8 if warm_epochs else 0)
    chosen = islice(batches, first, first + -(-CHECKED_SAMPLES // work.batch_size))
    return [{key: to_array(column) for key, column in batch.items()} for batch in chosen]


def _lanes(setting):
    """Workers that each make whole batches deliver in bursts, so a turn takes whole rounds."""
    return int(str(setting.get("workers", 1)).split()[0]) or 1


def _steps_per_s(batches, began, seconds, lanes):
    steps = 0
    while (elapsed := time.monotonic() - began) < seconds or steps % lanes or not steps:
        next(batches)
        steps += 1
    return steps / elapsed
