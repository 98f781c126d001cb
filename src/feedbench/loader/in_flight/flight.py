"""Runs some samples in threads until each parks, and then gives them their turns."""

import contextvars
import gc
import threading
import traceback
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from queue import SimpleQueue
from types import FrameType
from typing import Any

import torch

from feedbench.loader.draws import Generators
from feedbench.loader.in_flight import bytecode, sharing, watch
from feedbench.loader.sameness import Differs, require_same

Call = Callable[[], Any]


class _CalledOff(BaseException):
    """Unwinds a parked sample, which has changed nothing so far."""


class Pool:
    """Runs jobs in daemon threads, so that a request which never ends cannot hold up the exit."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._size = 0
        weakref.finalize(self, self._jobs.put, None)

    def start(self, jobs: Sequence[Callable[[], None]]) -> None:
        if not self._size and torch.utils.data.get_worker_info():
            gc.freeze()  # or flights would set off a collection that copies the parent's memory
        for _ in range(self._size, len(jobs)):
            name = "feedbench-in-flight"
            threading.Thread(target=_serve, args=[self._jobs], name=name, daemon=True).start()
            self._size += 1
        for job in jobs:
            self._jobs.put(job)


def _serve(jobs: SimpleQueue[Callable[[], None] | None]) -> None:
    while job := jobs.get():
        job()
        del job
    jobs.put(None)


class Ticket:
    """One sample of a flight."""

    def __init__(self, call: Call, most_steps: int, *, is_followed_to_end: bool) -> None:
        self._call, self._is_followed_to_end = call, is_followed_to_end
        self._context, self._has_grad = contextvars.copy_context(), torch.is_grad_enabled()
        # A new thread would put tensors on the first GPU, whichever is this rank's.
        self._stream = torch.cuda.current_stream() if torch.cuda.is_initialized() else None
        self.at_rest, self._go, self.ended = (threading.Event() for _ in range(3))
        self.is_called_off = self._is_unwanted = False
        self._lock = threading.Lock()
        self.watch = watch.Watch(self._park, watch.MOST_STEPS if is_followed_to_end else most_steps)
        self.parked_at = ""  # where and why
        self.has_turn = self._catches_all = False
        self.samples: Any = None
        self.error: BaseException | None = None

    def run(self) -> None:
        try:
            torch.set_grad_enabled(self._has_grad)
            if self._stream:
                torch.cuda.set_stream(self._stream)
            self.samples = self._context.run(self.watch.run, self._call)
        except _CalledOff:
            pass
        except BaseException as error:
            self.error = error
        del self._call, self.watch.stop  # which would keep the batch until a collection
        self.ended.set()
        self.at_rest.set()

    def _park(self, frame: FrameType, why: str) -> bool:
        if not self.has_turn:
            self.parked_at, self._catches_all = why, _catches_all(frame)
            with self._lock:
                self.is_called_off |= self._is_unwanted and not self._catches_all
                if not self.is_called_off:
                    self.at_rest.set()
            if not self.is_called_off:
                self._go.wait()
            if self.is_called_off:
                raise _CalledOff
        return self._is_followed_to_end

    def obstacle(self) -> str:
        """Says why the sample cannot take its turn, if it cannot."""
        if self.is_called_off:
            return "one of those in flight took very long, or needed a lock that another held"
        if self.error:
            return f"in a thread it raised {self.error!r}"
        if self.watch.has_failed:
            return "requests failed when many were in flight"
        if not (self.watch.steps or self.parked_at):
            return "none of the dataset's code can be followed, to see whether threads are safe"
        place = self.watch.stale_read()
        return self.watch.bound_by or (place and f"{place} reads what an earlier sample changes")

    def take_turn(self) -> None:
        if not self.ended.is_set():
            self.has_turn = True
            self._go.set()

    def call_off(self, *, is_last_resort: bool) -> None:
        with self._lock:
            self._is_unwanted = True
        # A bare `except` or a `finally` would take the unwinding for a download, and act on it.
        is_parked = self.at_rest.is_set() and not (self.has_turn or self.ended.is_set())
        if is_last_resort or (is_parked and not self._catches_all):
            self.is_called_off = not (self.has_turn or self.ended.is_set())
            self._go.set()


def _catches_all(frame: FrameType) -> bool:
    return any(
        sharing.is_followed(each.f_globals.get("__name__") or "")
        and bytecode.read(each.f_code).catches_all
        for each, _ in traceback.walk_stack(frame)
    )


class Flight:
    def __init__(
        self,
        calls: Sequence[Call],
        generators: Generators,
        checked: int,
        settle: Call,
        most_steps: int,
    ) -> None:
        # The first `checked` calls are made again in this thread, if they change nothing.
        self._calls, self._generators, self._checked = calls, generators, checked
        self._settle, self._patience_s, self._spoiled_by = settle, 0.0, ""
        self.tickets = [
            Ticket(call, most_steps, is_followed_to_end=n < checked) for n, call in enumerate(calls)
        ]
        self.parts: list[Any] = []  # what the calls gave, as far as they have had their turns
        self.obstacles: list[str] = []  # one for each sample that had to be fetched again
        self.compared = 0
        self.crowded_out = 0  # samples that failed among the others, and not alone

    def start(self, pool: Pool, patience_s: float) -> None:
        """Returns when every sample has parked or ended. None counts if anything has changed."""
        self._patience_s, before = patience_s, self._generators.states()
        pool.start([each.run for each in self.tickets])
        for each in reversed(self.tickets):  # so that this thread seldom has to wake
            self._wait_for(each.at_rest)
        if self._generators.states() != before:  # as for the jitter of a client's retry
            why = "random numbers were drawn out of turn, by a library or another thread"
        elif place := next(filter(None, (each.watch.stale_read() for each in self.tickets)), ""):
            why = f"{place} reads what another sample changes unseen"
        else:
            return
        self.land()
        self._generators.restore(before)
        self._spoiled_by = why

    def take_turns(self) -> None:
        """Finishes the samples in order. One that cannot be trusted is fetched again here."""
        for place, (ticket, call) in enumerate(zip(self.tickets, self._calls, strict=True)):
            if obstacle := self._spoiled_by or ticket.obstacle():
                self.obstacles.append(obstacle)
                self._replace(ticket, call)
                continue
            is_checked = place < self._checked
            before = self._generators.states() if is_checked or ticket.parked_at else b""
            ticket.take_turn()
            self._wait_for(ticket.ended)
            if ticket.error and "thread" in str(ticket.error).lower():
                self._generators.restore(before)
                raise Differs(f"in one it raised {ticket.error!r}")
            if ticket.error:
                raise ticket.error
            if is_checked and ticket.watch.is_repeatable():
                self._compare(ticket, call, before)
            else:
                self.parts.append(ticket.samples)

    def _replace(self, ticket: Ticket, call: Call) -> None:
        ticket.call_off(is_last_resort=False)
        if ticket.is_called_off:
            self._wait_for(ticket.ended)
        if not ticket.watch.has_failed:
            self._fetch_here(call)
            return
        alone = watch.Watch(lambda *_: False)
        self._fetch_here(partial(alone.run, call))
        self.crowded_out += not alone.has_failed

    def _fetch_here(self, call: Call) -> None:
        done = threading.Event()  # this thread, too, may need a lock that a parked sample holds
        threading.Thread(target=self._wait_for, args=[done], daemon=True).start()
        try:
            self.parts.append(call())
        finally:
            done.set()

    def _compare(self, ticket: Ticket, call: Call, before: bytes) -> None:
        self._settle()
        made, after = ticket.samples, self._generators.states()
        self._generators.restore(before)
        self._fetch_here(call)
        self._settle()
        self.compared += 1
        try:
            require_same(made[0], self.parts[-1][0])
        except Differs as difference:
            raise Differs(f"fetched in one, {difference}") from None
        if self._generators.states() != after:
            raise Differs("fetched in one, a sample drew other random numbers")

    def _wait_for(self, event: threading.Event) -> None:
        """Waits for a sample. If that takes long, a parked one may hold a lock that it needs."""
        for seconds, is_last_resort in ((self._patience_s, False), (10 * self._patience_s, True)):
            if event.wait(seconds):
                return
            self.call_off(is_last_resort=is_last_resort)
        event.wait()

    def call_off(self, *, is_last_resort: bool = False) -> None:
        for each in self.tickets:
            each.call_off(is_last_resort=is_last_resort)

    def land(self) -> int:
        """Ends the samples that have had no turn. Returns how many must stay parked."""
        self.call_off()
        for each in self.tickets:
            if each.is_called_off:
                self._wait_for(each.ended)
        return sum(not each.ended.is_set() for each in self.tickets)
