"""Runs the user's command as often as the turns need, gives it orders, and reads its records."""

import json
import os
import re
import signal
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from time import monotonic

from feedbench import atomic, home, probe
from feedbench.commands.profile.launch import proc
from feedbench.commands.profile.launch.script import Script
from feedbench.commands.profile.launch.signals import Relay
from feedbench.commands.tune.script.known import MOST_RUNS, Known, Over
from feedbench.jobs.processes import Watchdog
from feedbench.machine import cores
from feedbench.probe import scheduler, turns
from feedbench.probe.turns import CEILING, PASSES, Order, Record, Turn

_POLL_S = 0.03
_SELDOM_S = 0.5  # while a whole run is timed, since even waking up shifts threads between cores
_TO_END_S = 5.0  # of the budget, for the script to finish its step and exit
_GRACE_S = 15.0  # for that, while the budget allows
_TO_REPORT_S = 1.0
_FOR_RANKS_S, _FOR_A_PASS_S = 5.0, 1.0
_INTERRUPTS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}
_ERROR = re.compile(
    r"^(?:\[rank\d+\]: )?((?!\S*ChildFailedError)[\w.]*(?:Error|Exception)\b.*)", re.M
)
_LOG_END_BYTES = 1 << 16
_FEWEST_STEPS = 9  # of a run, for it to warm up and take a turn


class _Run:
    """One run of the command, with the folder of its orders and records."""

    def __init__(self, command: list[str], log: Path, wanted: str | None) -> None:
        self.began, self.orders, self._log = monotonic(), 0, log
        with ExitStack() as stack:
            tree = proc.Tree()
            self.relay = stack.enter_context(Relay(tree.disown))
            self.folder, self.caches = home.new_temporary("feedbench-tune-"), home.new_scratch()
            mark = probe.TURNS, str(self.folder)
            stack.callback(Watchdog(mark, [self.folder, self.caches]).dismiss)
            if wanted:
                self.write(turns.WANTED, wanted)
            path = os.pathsep.join(filter(None, [probe.BOOT, os.getenv("PYTHONPATH")]))
            environment = os.environ | {"PYTHONPATH": path, probe.TURNS: str(self.folder)}
            with log.open("ab") as output:
                self._log_start = output.tell()
                self.script = Script(command, environment, tree, log=output, run_by="tune")
            self.relay.launched()
            self._open = stack.pop_all()

    def write(self, name: str, value: object) -> None:
        with atomic.replacing(self.folder / name) as file:
            file.write(json.dumps(value).encode())

    def records(self) -> list[Record]:
        found = []
        for file in self.folder.glob(turns.RECORD.format("*")):
            with suppress(OSError):
                found.append(json.loads(file.read_bytes()))
        return sorted(found, key=lambda record: ("loader" not in record, record.get("rank", 0)))

    def crash(self, status: int) -> str:
        """Says how it failed, with the last error that it printed."""
        with self._log.open("rb") as log:
            log.seek(max(self._log_start, self._log.stat().st_size - _LOG_END_BYTES))
            text = log.read().decode(errors="replace")
        lines = _ERROR.findall(text) or text.strip().splitlines() or [""]
        return f"the script exited with status {status}: {lines[-1].strip()[:300]}".rstrip(": ")

    def end(self, grace_s: float) -> None:
        """Asks the script to stop between two steps. The last of the grace is for SIGTERM."""
        with self._open:
            self.write(turns.END, True)
            until = monotonic() + grace_s * 3 / 4
            while self.script.status() is None and monotonic() < until:
                self.relay.wait(_POLL_S, self.script.pid)
            self.script.await_all(self.relay, min(1, max(0, until - monotonic())))
            self.script.send(signal.SIGTERM)
            self.script.await_all(self.relay, grace_s / 4)
            self.script.end(self.relay)
        if self.relay.heard & _INTERRUPTS:
            raise KeyboardInterrupt


class Runs:
    """Runs the script, notes what it learns in `known`, and raises Over when it must stop."""

    def __init__(
        self, command: list[str], log: Path, known: Known, say: Callable[[str], None]
    ) -> None:
        self._command, self._log, self._known, self._say = command, log, known, say
        self._run: _Run | None = None
        self._ending = known.deadline - min(_TO_END_S, known.left_s() / 4)
        self._patience_s = 0.0  # for a stream's next pass
        self._crashes: list[tuple[str, int]] = []  # each with the steps that came before it
        self._most_steps = 0
        self._records: list[Record] = []
        self._ranks: list[Record] = []  # those of the processes that train

    def find_loader(self) -> None:
        """Starts the first run, and waits until it trains."""
        run = self._start()
        while not self._known.record:
            status = self._look(run)
            if status is not None and not self._known.record:
                raise self._without_loader(run, status)
        self._patience_s = max(_FOR_A_PASS_S, self._known.startup_s)
        if self._known.record.get("world", 1) > self._ranks_here(run):
            raise Over("several-machines")

    def take(self, order: Order, title: str) -> Turn:
        """Returns the turn for an order, from the present run if that lasts, or else a new one."""
        for _ in range(2):
            run = self._run or self._start()
            self._say(f"Run {self._known.runs}: {title}")
            if (turn := self._carried_out(run, order)) is not None:
                if turn.get("spoils"):
                    self.end()
                return turn
            if order.kind == PASSES:
                break
        return {"steps": 0}

    def end(self) -> None:
        if run := self._run:
            self._run = None
            run.end(min(_GRACE_S, max(0.1, self._known.left_s() - _TO_REPORT_S)))

    def _start(self) -> _Run:
        known = self._known
        if known.runs >= MOST_RUNS:
            raise Over("runs")
        if known.steps_a_run and known.steps_a_run < _FEWEST_STEPS:
            raise Over("too-short")
        if monotonic() + known.startup_s >= self._ending:
            raise Over("budget")
        self._say(f"Run {known.runs + 1}: starting the script")
        self._run = _Run(self._command, self._log, known.loader["key"] if known.record else None)
        known.runs += 1
        return self._run

    def _look(self, run: _Run, after_s: float = _POLL_S) -> int | None:
        """Waits a moment, reads the records, and returns the script's status if it has ended."""
        run.relay.wait(after_s, run.script.pid)
        if run.relay.heard & _INTERRUPTS:
            raise KeyboardInterrupt
        status = run.script.status()
        self._records = run.records()
        self._ranks = [each for each in self._records if "loader" in each]
        if self._ranks:
            self._known.learn(self._ranks, monotonic() - run.began)
            self._most_steps = max(self._most_steps, self._ranks[0]["steps"])
        if status is None and monotonic() >= self._ending:
            raise Over("budget")
        return status

    def _ranks_here(self, run: _Run) -> int:
        """Waits for the ranks that are on this machine to train, and counts them."""
        until = monotonic() + _FOR_RANKS_S
        while len(self._records) < self._known.record.get("world", 1) and monotonic() < until:
            self._look(run)
        return len(self._records)

    def _carried_out(self, run: _Run, order: Order) -> Turn | None:
        """Returns the slowest rank's turn, or None if the run ended first."""
        run.orders += 1
        number, known = run.orders, self._known
        own_home = order.variant.cache and not known.own.cache
        caches = str(run.caches / str(number)) if own_home else ""
        order = order._replace(home=caches, cores=allowed_cores())
        run.write(turns.ORDER.format(number), order)
        given, first_in = monotonic(), None
        awaits_a_pass = known.loader["is_stream"] and number > 1
        while True:
            status = self._look(run, _SELDOM_S if order.kind == PASSES else _POLL_S)
            done = [
                each["turns"][str(number)] for each in self._ranks if str(number) in each["turns"]
            ]
            is_playing = any(each.get("playing") == number for each in self._ranks)
            is_open = order.kind == PASSES and any(t["passes"] < order.count for t in done)
            if done and not is_open:
                first_in = first_in or monotonic()
                is_late = status is not None or monotonic() > first_in + _FOR_RANKS_S
                if len(done) == len(self._ranks) or is_late:
                    if known.loader["is_stream"] and any("failure" in each for each in done):
                        self.end()
                    return _slowest(done)
            elif status is not None:
                crash = self._ended(run, status, order if is_playing else None)
                return {"steps": 0, "failure": crash} if crash else _slowest(done) if done else None
            elif awaits_a_pass and not is_playing and monotonic() - given > self._patience_s:
                self._patience_s = _FOR_A_PASS_S  # its passes are so long that a new run is nearer
                self.end()
                return None

    def _ended(self, run: _Run, status: int, playing: Order | None) -> str | None:
        """Learns from a run that has ended by itself. Returns any error that is a variant's."""
        self.end()
        if not status:
            if not self._ranks:
                raise Over("trains-once")
            self._known.learn_length(self._ranks[0])
            return None
        crash = run.crash(status)
        is_own = not playing or playing.kind == CEILING or playing.variant == self._known.own
        steps = max((each["steps"] for each in self._ranks), default=0)
        # The same error at a step that no run has passed is the script's, whichever turn it is.
        if is_own or ((crash, steps) in self._crashes and steps >= self._most_steps):
            raise Over("failure", crash)
        self._crashes.append((crash, steps))
        return crash

    def _without_loader(self, run: _Run, status: int) -> Over:
        if status:
            return Over("failure", run.crash(status))
        if not (run.folder / probe.ATTACHED).exists():
            return Over("not-attached")
        has_loaders = any(each["loaders_seen"] for each in self._records)
        has_trained = any(each["backward_passes"] for each in self._records)
        return Over("no-training" if has_loaders and not has_trained else "no-loader")


def _slowest(of_ranks: list[Turn]) -> Turn:
    if untimed := [turn for turn in of_ranks if "seconds" not in turn]:
        return max(untimed, key=lambda turn: "failure" in turn)
    merged = max(of_ranks, key=lambda turn: turn["seconds"]).copy()
    merged["spoils"] = any(turn.get("spoils") for turn in of_ranks)
    return merged


def allowed_cores() -> tuple[int, ...]:
    return tuple(scheduler.allowed_cores() or range(cores.usable_cores()))
