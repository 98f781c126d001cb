"""Decides from how long samples wait whether they go in flight, and fetches a batch that way."""

import math
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

from feedbench.loader import subsets
from feedbench.loader.draws import Generators
from feedbench.loader.in_flight import clients
from feedbench.loader.in_flight.flight import Flight, Pool
from feedbench.loader.in_flight.splitting import is_one_by_one
from feedbench.loader.in_flight.watch import MOST_STEPS, Watch, collector_paused
from feedbench.loader.sameness import Differs
from feedbench.loader.verdicts import IN_FLIGHT, Verdict, Verdicts, is_final
from feedbench.probe import scheduler

MOST_IN_FLIGHT = 64
_MOST_LEFT_PARKED = 64  # threads, which last as long as the process
_LOOKED_AT, _CHECKED = 8, 2  # samples
_LEAST_WAIT_S = 0.0005  # a sample's thread and watch cost about half of this
_REST_S, _PAUSE_S, _PATIENCE_S = 0.25, 30.0, 2.0
_WAITS_BETWEEN_LOOKS, _MOST_POOR = 100, 3
_FIRST_STEPS = 300  # that a sample is followed for, unless its request turns out to come later
_AMPLE_S = 5.0  # of time saved, which pays for a slow request now and then, or for a wider flight
_NO_WAIT = Verdict(False, "Its samples do not wait on storage.")
Get = Callable[[slice], Any]


class _Stopwatch:
    """Tells waiting on storage from computing, and from waiting for a core or for the GIL."""

    def __init__(self, *, of_all_threads: bool = False) -> None:
        # The thread that has the GIL may itself be waiting for a core.
        self._threads = [each.native_id for each in threading.enumerate()] * of_all_threads
        self._queued = [scheduler.times(each)[1] for each in self._threads or [None]]
        self._cpu_s, self._start = time.process_time(), time.monotonic()

    def wall_s(self) -> float:
        return time.monotonic() - self._start

    def wait_s(self, count: int = 1) -> float:
        """Returns the wait of each of so many samples, or 0 if it is too short to matter."""
        wall_s, cpu_s = self.wall_s(), time.process_time() - self._cpu_s
        if wall_s - cpu_s < _LEAST_WAIT_S * count:
            return 0
        queued = (scheduler.times(each)[1] for each in self._threads or [None])
        idle_s = (
            wall_s - cpu_s - sum(max(0, a - b) for a, b in zip(queued, self._queued, strict=True))
        )
        return idle_s / count if idle_s >= max(_LEAST_WAIT_S * count, cpu_s / 4) else 0


class InFlight:
    def __init__(self, dataset: Any, verdicts: Verdicts, may_overlap: Callable[[], bool]) -> None:
        # `may_overlap` is asked before each flight, since another way may be on trial.
        self._dataset, self._verdicts, self._may_overlap = dataset, verdicts, may_overlap
        self._pool = Pool()
        self._is_trusted = IN_FLIGHT in verdicts and verdicts[IN_FLIGHT].is_used
        self._is_repeatable, self._poor = False, 0  # flights in a row
        self._wait_s, self._waits, self._quick = 0.0, 0, 0  # the last two count timed samples
        self._is_looking = verdicts.get(IN_FLIGHT) != _NO_WAIT
        self._rests_until = math.inf if is_final(verdicts, IN_FLIGHT) else 0.0
        self._flies_until = 0.0
        self._alone_s = self._saved_s = 0.0  # a sample's time by itself; the flights' lead on that
        self._width, self._most_steps, self._left_parked = MOST_IN_FLIGHT, _FIRST_STEPS, 0

    def is_resting(self) -> bool:
        return time.monotonic() < self._rests_until

    def samples(self, get: Get, count: int, settle: Callable[[], Any] = tuple) -> Any:
        """Returns a batch's `count` samples. `get` fetches those at some of its places.

        `settle` waits until all that `get` has returned is written.
        """
        if self.is_resting():
            return get(slice(0, count))
        if not (self._is_looking and count > 1 and self._can_split()):
            return self._whole(get, count)
        samples: list[Any] = []
        place = 0
        while place < count and self._is_looking:
            if count - place > 1 and time.monotonic() < self._flies_until and self._may_overlap():
                size = math.ceil((count - place) / math.ceil((count - place) / self._width))
                with clients.unwatched, collector_paused:
                    parts = self._flown(get, range(place, place + size), settle)
            else:
                parts = [self._timed(partial(get, slice(place, place + 1)))]
            samples += [sample for part in parts for sample in part]
            place += len(parts)
        if IN_FLIGHT not in self._verdicts:
            few = Verdict(False, "Its samples seem to wait, but too few were fetched to be sure.")
            self._verdicts[IN_FLIGHT] = few if self._waits else _NO_WAIT
        return samples + get(slice(place, count)) if place < count else samples

    def _can_split(self) -> bool:
        return not subsets.takes_batches(self._dataset) or is_one_by_one(self._dataset.__getitems__)

    def _whole(self, get: Get, count: int) -> Any:
        stopwatch = _Stopwatch()
        samples = get(slice(0, count))
        if not (wait_s := stopwatch.wait_s(max(1, count))):
            if not (self._is_trusted or self._waits):
                self._verdicts.setdefault(IN_FLIGHT, _NO_WAIT)
                self._rest(_REST_S)
        elif count > 1 and self._can_split():
            self._is_looking = True
        elif count > 1:
            self._refuse(
                f"A batch waits {_ms(wait_s * count)}, but __getitems__ may need it whole. If it "
                "makes a request for each sample, write it as one list comprehension."
            )
        elif self._verdicts.get(IN_FLIGHT, _NO_WAIT) == _NO_WAIT:
            text = f"A sample waits {_ms(wait_s)}, but only those of one batch can overlap."
            self._verdicts[IN_FLIGHT] = Verdict(False, f"{text} Use larger batches.")
        return samples

    def _timed(self, call: Callable[[], Any]) -> Any:
        """Fetches one sample in this thread. It takes two that wait to start the flights."""
        is_typical = self._waits < 2 or self._may_overlap()  # a trial fetches each sample twice
        is_watched = is_typical and self._waits and not self._is_trusted
        watch = Watch(lambda *_: True) if is_watched else None
        stopwatch = _Stopwatch(of_all_threads=self._waits == 1)
        with collector_paused if watch else nullcontext():
            samples = watch.run(call) if watch else call()
        if not (wait_s := stopwatch.wait_s()):
            self._quick += 1
            if self._quick >= _LOOKED_AT:
                self._verdicts[IN_FLIGHT] = _NO_WAIT
                self._rest(_REST_S)
            return samples
        self._wait_s, self._waits, self._quick = wait_s, self._waits + 1, 0
        self._alone_s = stopwatch.wall_s()
        if not is_typical:
            self._flies_until = 0.0
        elif watch and watch.bound_by:
            self._refuse_for_good(watch.bound_by)
        elif watch or self._is_trusted:
            self._is_repeatable = bool(watch and watch.is_repeatable())
            self._flies_until = time.monotonic() + max(1, _WAITS_BETWEEN_LOOKS * wait_s)
        return samples

    def _rest(self, seconds: float) -> None:
        self._rests_until, self._flies_until = time.monotonic() + seconds, 0.0
        self._is_looking = self._is_trusted = False
        self._waits = self._quick = 0

    def _refuse(self, text: str) -> None:
        self._verdicts[IN_FLIGHT] = Verdict(False, text)
        self._rest(_PAUSE_S)

    def _refuse_for_good(self, why: str) -> None:
        text = f"Threads are not safe for this dataset: {why}."
        self._verdicts[IN_FLIGHT] = Verdict(False, text, is_final=True)
        self._rest(math.inf)

    def _flown(self, get: Get, places: range, settle: Callable[[], Any]) -> list[Any]:
        """Returns what `get` gives for each place, or for the first few if threads do harm."""
        checked = _CHECKED if self._is_repeatable and not self._is_trusted else 0
        calls = [partial(get, slice(place, place + 1)) for place in places]
        flight = Flight(calls, Generators(self._dataset), checked, settle, self._most_steps)
        pool, self._pool = self._pool, Pool()  # for after Ctrl-C, which may leave threads busy
        try:
            whole = _Stopwatch()
            flight.start(pool, max(_PATIENCE_S, _WAITS_BETWEEN_LOOKS * self._wait_s))
            turns = _Stopwatch()
            flight.take_turns()
            self._learn_from(flight, whole.wall_s(), turns.wait_s())
        except Differs as difference:
            self._refuse_for_good(str(difference))
        except BaseException as error:
            flight.land() if isinstance(error, Exception) else flight.call_off()
            raise
        if not (left_parked := flight.land()):
            self._pool = pool
        self._left_parked += left_parked
        if self._left_parked > _MOST_LEFT_PARKED and not is_final(self._verdicts, IN_FLIGHT):
            why = "samples had to start again, which a bare `except` or a `finally` prevents"
            self._refuse_for_good(why)
        return flight.parts

    def _learn_from(self, flight: Flight, wall_s: float, wait_in_turns_s: float) -> None:
        """Fits the next flights to how this one went, or else judges whether they are worth it."""
        count, again = len(flight.tickets), len(flight.obstacles) + flight.compared
        waits_in_turns = wait_in_turns_s / self._wait_s - 1.7 * again
        is_cut_short = any(each.watch.is_cut_short for each in flight.tickets)
        saved_s = self._saved_s + (count + flight.compared) * self._alone_s - wall_s
        self._saved_s, obstacle = min(max(0, saved_s), _AMPLE_S), ""
        is_crowded = flight.crowded_out >= max(2, count / 4)
        if is_cut_short and waits_in_turns > count / 4 and self._most_steps < MOST_STEPS:
            self._most_steps = min(4 * self._most_steps, MOST_STEPS)
            return
        if 2 * len(flight.obstacles) > count and not is_crowded:
            obstacle = _commonest(flight.obstacles)
        elif waits_in_turns > 0.7 * max(1, count - again):
            why = _commonest([each.parked_at for each in flight.tickets])
            obstacle = why and f"before that {why}. Do that after the download, if you can"
        elif is_crowded or saved_s < 0:
            self._width, self._saved_s, self._flies_until = max(2, count // 2), 0.0, 0.0
            if count > 3:
                return
            obstacle = "requests fail side by side" if is_crowded else "threads made it no faster"
        elif saved_s > _AMPLE_S and self._width < MOST_IN_FLIGHT:
            self._width, self._saved_s = min(2 * self._width, MOST_IN_FLIGHT), 0.0
        self._judge(obstacle, flight.compared)

    def _judge(self, obstacle: str, compared: int) -> None:
        waits = f"A sample waits about {_ms(self._wait_s)}"
        self._poor = self._poor + 1 if obstacle else 0
        if obstacle and (self._poor >= _MOST_POOR or not self._is_trusted):
            self._refuse(f"{waits}, but {obstacle}.")
        elif not obstacle and not self._is_trusted:
            check = f"With the same draws, fetching {compared} again alone gave the same."
            check = check if compared else "None was fetched twice, as it may keep a state."
            text = f"{waits}, so those of a batch wait together, up to {MOST_IN_FLIGHT} at a time."
            self._verdicts[IN_FLIGHT], self._is_trusted = Verdict(True, f"{text} {check}"), True


def _commonest(texts: list[str]) -> str:
    return Counter(texts).most_common(1)[0][0]


def _ms(seconds: float) -> str:
    return f"{float(f'{seconds * 1000:.2g}'):g} ms"
