"""Decides which variants take turns, and confirms the best. It measures nothing itself."""

import math
from collections.abc import Callable, Iterator
from typing import Protocol

from feedbench.commands.tune.script import fixes
from feedbench.commands.tune.script.fixes import changed
from feedbench.commands.tune.script.known import MOST_RUNS, Known, Over, Stage, Taken
from feedbench.probe.turns import CEILING, PASSES, STEPS, Order, Turn, Variant, window

WORTH_AN_EDIT = 1.03  # the least gain that is reported, however sure it is
_ALIKE, _CLEARLY, _SURELY = 1.03, 1.05, 1.25  # ratios between single turns
WELL_FED, NEAR_ENOUGH = 1.05, 1.1  # to the ceiling: of the script as it is, and of a fix
_SEARCH_SHARE = 0.6  # of the budget that is left once the script trains
_TURNS_A_BUDGET, _SHORTEST_TURN_S, _LONGEST_TURN_S = 150, 0.5, 5.0
_MOST_STEPS = 2000
_MOST_PARTS = 400  # of the batches in a buffer, since each may keep a file open
_PATIENCE_S = 10  # for a batch from a variant's worker, beyond what the script's own have needed
_FEWEST_PAIRS, _MOST_PAIRS, _NARROW = 3, 10, 1.05
_WHOLE_PAIRS, _WHOLE_NARROW = 2, 1.15
_CONFIRMING_TURNS = 6  # of the usual length, in all
_PASSES_AWAITED = 40
_SPARE = 1.25  # times the workers that would just keep up
_MOST_WAITING_WORKERS, _WAITS, _POOL_IS_BUSY = 32, 0.35, 0.1


class Script(Protocol):
    def take(self, order: Order, title: str) -> Turn: ...

    def end(self) -> None: ...


class Search:
    """Starts from the script's own variant, and keeps each change that makes it faster."""

    def __init__(self, script: Script, known: Known, buffer_bytes: int) -> None:
        self._script, self._known, self._buffer_bytes = script, known, buffer_bytes
        self.best = self._own = known.own
        self.passed_over: list[Variant] = []
        self.is_cut_short = False
        left_s = known.left_s()
        self._kept_s = left_s * (1 - _SEARCH_SHARE)
        self._turn_s = min(max(left_s / _TURNS_A_BUDGET, _SHORTEST_TURN_S), _LONGEST_TURN_S)

    def run(self) -> None:
        if not self._take(self._own):
            raise Over("too-short")
        for variant in (None, self._own, None):  # twice, which shows how much turns vary
            self._take(variant)
        for improve in self._ways() * 2:  # one change may make room for an earlier one
            if self._is_done():
                break
            improve()
        self._simplify()
        self._await_the_end()
        self._reconsider()
        self._confirm()

    def _ways(self) -> list[Callable[[], object]]:
        return [
            lambda: self._consider(self._remedied(self.best)),
            lambda: self._consider(changed(self.best, fast=True)),
            self._try_persistence,
            self._try_workers,
            lambda: self._consider(changed(self.best, pin=self.best.pin or self._can_pin)),
            self._try_cache,
            self._try_torch_threads,
            self._try_prefetch,
        ]

    @property
    def _can_pin(self) -> bool:
        return self._known.loader["can_pin"]

    @property
    def _cores(self) -> int:
        return max(1, self._known.cores // self._known.ranks)

    def _is_near_ceiling(self, ratio: float, variant: Variant | None = None) -> bool:
        return (
            self._known.step_s(variant or self.best) < ratio * self._known.step_s(None) < math.inf
        )

    def _is_done(self) -> bool:
        """Tells whether a further change could hardly earn its place."""
        return self._is_near_ceiling(NEAR_ENOUGH if self.best != self._own else WELL_FED)

    def _latest(self, variant: Variant) -> Turn:
        turns = self._known.turns(variant)
        return turns[-1].turn if turns else {}

    def _remedied(self, variant: Variant) -> Variant:
        """Returns it with a fix for what its workers showed: that they are pinned to few cores, or
        else that their pools of threads are busy.
        """
        known, turn = self._known, self._latest(variant)
        useful = min(known.allowed_cores, variant.workers + 1)
        if turn.get("worker_cores", useful) < useful and not variant.all_cores:
            return changed(variant, all_cores=True)
        is_busy = turn.get("pool_load", 0) > _POOL_IS_BUSY and not turn.get("ways")
        return changed(variant, one_thread=True) if is_busy and known.loader["pools"] else variant

    def _try_persistence(self) -> None:
        known, kept = self._known, self._kept_alive(self.best)
        is_unseen = known.record.get("passes", 0) < 2 and not known.steps_a_run
        if kept != self.best and is_unseen and not known.loader["is_stream"]:
            # Only a second epoch shows whether it is safe.
            two_passes_s = 2 * self._a_pass() * known.step_s(self.best)
            if two_passes_s < known.left_s() / 2:
                self._script.take(Order(self.best, PASSES, 1), "on to a second epoch")
        self._consider(kept)

    def _kept_alive(self, variant: Variant) -> Variant:
        """Returns it with persistent workers, if their start is a real part of an epoch."""
        turn, a_pass = self._latest(variant), self._known.steps_a_pass
        if not (turn and a_pass):
            return variant
        start_s = turn["seconds"] - turn["steps"] * turn["step_s"]
        is_dear = start_s > (_ALIKE - 1) * a_pass * turn["step_s"]
        return changed(variant, persistent=True) if is_dear else variant

    def _try_workers(self) -> None:
        while (more := self._more_workers()) > self.best.workers:
            if not self._consider(changed(self.best, workers=more)):
                if self.best.workers:
                    break
                self._consider(changed(self.best, workers=1))  # as for a stream, or a small host
                break
            if self._is_done():
                return
        if (workers := self.best.workers) > self._cores:
            self._consider(changed(self.best, workers=self._cores))
        are_idle = self._latest(self.best).get("worker_load", 1) < _WAITS
        if 0 < workers <= self._own.workers and (self.best.fast or are_idle):
            self._consider(changed(self.best, workers=0))  # to receive may cost more than to make

    def _more_workers(self) -> int:
        """Returns as many as would reach the ceiling, and some more, within the cores."""
        known, workers = self._known, self.best.workers
        waits = self._latest(self.best).get("worker_load", 1) < _WAITS
        most = max(self._cores, _MOST_WAITING_WORKERS // known.ranks) if waits else self._cores
        ceiling_s = min((each.turn["step_s"] for each in known.turns(None)), default=0)
        behind = self._latest(self.best)["step_s"] / ceiling_s if ceiling_s else 4
        if behind < NEAR_ENOUGH and workers:  # they keep up, once they have started
            return workers
        needed = behind * workers or behind - 1  # with none, a step also waits for its own batch
        wanted = min(math.ceil(_SPARE * needed), max(8, 4 * workers), most)
        shards = known.loader["shards"]
        return min(wanted, shards) if shards and shards > workers else wanted

    def _try_cache(self) -> None:
        """Tries it by itself first, since it may leave the workers nothing to do."""
        self._consider(changed(self._own, fast=True, cache=True))
        if not self._is_done():
            self._consider(changed(self.best, fast=True, cache=True))

    def _try_prefetch(self) -> None:
        deeper = changed(self.best, prefetch=max(4, self._own.prefetch))
        if deeper.workers * deeper.prefetch <= self._a_pass() // 2:
            self._consider(deeper)

    def _try_torch_threads(self) -> None:
        spare = max(1, self._cores - self.best.workers)
        if self.best.workers and spare < self._known.loader["torch_threads"]:
            self._consider(changed(self.best, torch_threads=spare))

    def _consider(self, variant: Variant) -> bool:
        """Tries a variant, also with what its turn suggests, and tells whether the best changed."""
        if variant == self.best or not self._is_timed(variant):
            return False
        tried = [variant]
        for follow in (self._remedied, self._kept_alive):
            further = tried[-1] if self._is_near_ceiling(_ALIKE, tried[-1]) else follow(tried[-1])
            if further != tried[-1] and self._is_timed(further):
                tried.append(further)
        before = self.best
        for each in tried:
            if self._is_faster(each, _CLEARLY):
                if not self._is_faster(each, _SURELY):
                    self._take_twice(each)
                    self._take_twice(self.best)
                self.best = each if self._is_faster(each, _CLEARLY) else self.best
        return self.best != before

    def _is_faster(self, variant: Variant, ratio: float) -> bool:
        return self._known.step_s(self.best) >= ratio * self._known.step_s(variant)

    def _is_timed(self, variant: Variant) -> bool:
        """Gives a variant its first turn if it may have one, and tells whether it can be chosen."""
        if fixes.obstacle(variant, self._known):
            self.passed_over.append(variant)
            return False
        known = self._known
        taken = {each.variant for each in known.taken if each.kind == STEPS}
        # Whatever the other settings, fb.DataLoader would find the same.
        alike = (x for x in taken if (x.fast, x.cache) == (variant.fast, variant.cache))
        if any(known.turns(each) and fixes.is_idle(each, known) for each in alike):
            return False
        if variant not in taken and self._has_room():
            self._take(variant)
        elif variant not in taken:
            self.is_cut_short = True
        is_usable = not fixes.is_idle(variant, known) and not self._has_failed(variant)
        return bool(known.turns(variant)) and is_usable

    def _has_failed(self, variant: Variant) -> bool:
        return any(each.variant == variant and "failure" in each.turn for each in self._known.taken)

    def _simplify(self) -> None:
        """Drops each change that the best variant does as well without."""
        for name in fixes.changes(self.best, self._own):
            simpler = changed(self.best, **{name: getattr(self._own, name)})
            is_smaller = simpler != self._own and self._size(simpler) < self._size(self.best)
            if is_smaller and self._is_timed(simpler) and self._is_faster(simpler, 1 / _ALIKE):
                self.best = simpler

    def _has_room(self) -> bool:
        known = self._known
        kept_s = self._kept_s / (2 if self.best == self._own else 1)  # there may be none to confirm
        return known.left_s() > kept_s and known.runs < MOST_RUNS - 2 * _WHOLE_PAIRS

    def _take_twice(self, variant: Variant) -> None:
        if len(self._known.turns(variant)) == 1 and self._has_room():
            self._take(variant)

    def _take(self, variant: Variant | None, stage: Stage = "search") -> bool:
        """Gives a turn to a variant, or with None to the ceiling. Tells whether it was timed."""
        if not (order := self._order(variant, stage)):
            return False
        title = fixes.label(variant, self._own) if variant else "the ceiling"
        for tries in (1, 2, 3):  # the end of a pass may cut a turn short
            turn = self._script.take(order, title + ", again" * (stage == "confirmation"))
            if "failure" in turn or turn["steps"] >= min(self._fewest(order), self._a_pass()):
                break
            turn = {"steps": 0}
            if stage == "search" and tries > 1 and not self._has_room():
                break
        self._known.taken.append(Taken(order.variant, order.kind, stage, turn))
        return "seconds" in turn

    def _a_pass(self) -> int:
        return self._known.steps_a_pass or _MOST_STEPS

    def _fewest(self, order: Order) -> int:
        return window(order, self._known.loader["is_stream"])[2]

    def _order(self, variant: Variant | None, stage: Stage) -> Order | None:
        known, own = self._known, self._latest(self._own)
        pinned = changed(self._own, pin=self._own.pin or self._can_pin)
        kind, group = STEPS if variant else CEILING, known.record.get("group", 1)
        order = Order(variant or pinned, kind, 0, group)
        steps = fewest = self._fewest(order)
        if own:
            like = self._latest(variant or self.best) or self._latest(self.best)
            seconds = self._turn_s * (2 if stage == "confirmation" else 1)
            # A script of a few short epochs has few steps to spare.
            is_short = stage == "search" and known.record.get("passes", 0) <= 5
            most = min(_MOST_STEPS, self._a_pass() // (3 if is_short else 1))
            steps = max(steps, min(most, round(seconds / like["step_s"])))
        if not variant:
            if known.record.get("overwrites"):
                return None
            room = self._buffer_bytes // known.ranks // max(1, own.get("batch_bytes", 1))
            steps = min(steps, room, max(fewest, _MOST_PARTS // max(1, own.get("batch_parts", 1))))
        elif variant != self._own and not (variant.fast and variant.workers == self._own.workers):
            # A timeout would keep fb.DataLoader from doing without the workers that it was given.
            order = order._replace(timeout_s=_PATIENCE_S + 5 * own["seconds"] + known.startup_s)
        return order._replace(count=steps) if steps >= fewest else None

    def _await_the_end(self) -> None:
        """Lets a script of short epochs run on, since a cache's gain depends on their number."""
        known = self._known
        if not known.steps_a_run and "cache" in fixes.changes(self.best, self._own):
            pass_s = self._a_pass() * known.step_s(self.best)
            passes = min(_PASSES_AWAITED, int(known.left_s() / 2 / pass_s))
            if passes >= 3:
                self._script.take(Order(self.best, PASSES, passes), "how many epochs there are")

    def _reconsider(self) -> None:
        """Takes the smallest edit that is about as fast as any, by all that is known by now.

        Short turns cannot tell a small gain from none, so the confirmation also gets one that is
        only a little faster, or that mends what the workers showed.
        """
        known, own = self._known, self._own
        timed = {each.variant for each in known.taken if each.kind == STEPS} - {own}
        hopeful = [
            each
            for each in sorted(timed)
            if self._is_timed(each)
            and known.step_s(own) / known.step_s(each)
            > (1 / _ALIKE if each == self._remedied(own) else _ALIKE)
        ]
        fastest_s = min(map(known.step_s, hopeful), default=0)
        alike = (each for each in hopeful if known.step_s(each) <= _CLEARLY * fastest_s)
        self.best = min(alike, key=self._size, default=own)

    def _size(self, variant: Variant) -> tuple[int, int]:
        return len(fixes.changes(variant, self._own)), variant.workers

    def _confirm(self) -> None:
        """Times the best and the script's own afresh, since the best may only have been lucky."""
        while self.best != self._own:
            best = self.best
            if self._whole_pairs() >= _WHOLE_PAIRS:
                self._in_pairs(self._take_whole, _WHOLE_PAIRS, self._whole_pairs(), _WHOLE_NARROW)
            else:
                self._in_pairs(
                    lambda each: self._take(each, "confirmation"),
                    _FEWEST_PAIRS,
                    _MOST_PAIRS,
                    _NARROW,
                )
            if not fixes.obstacle(best, self._known) and not self._has_failed(best):
                return
            self._known.taken = [
                each
                for each in self._known.taken
                if each.stage == "search" or "failure" in each.turn
            ]
            self._reconsider()

    def _whole_pairs(self) -> int:
        """Returns how often both can run from start to end, which is just what a user will time."""
        known = self._known
        if not known.steps_a_run:
            return 0
        loops_s = known.steps_a_run * (known.step_s(self._own) + known.step_s(self.best))
        pair_s = 1.2 * (loops_s + 2 * (known.startup_s + 1))
        return min((MOST_RUNS - known.runs) // 2, int((known.left_s() - 5) / pair_s))

    def _take_whole(self, variant: Variant) -> bool:
        self._script.end()
        title = f"{fixes.label(variant, self._own)}, from start to end"
        turn = self._script.take(Order(variant, PASSES, 1 << 30), title)
        self._known.taken.append(Taken(variant, PASSES, "confirmation", turn))
        return "seconds" in turn

    def _in_pairs(
        self, take: Callable[[Variant], bool], fewest: int, most: int, narrow: float
    ) -> None:
        """Times both until the fix is out, or is known to within the ratio `narrow`."""
        for pairs, pair in enumerate(self._pairs(most), 1):
            if not all(map(take, pair)) or fixes.obstacle(self.best, self._known):
                return
            gain = self._known.gain(self.best, "confirmation")
            timed = (each.turn for each in self._known.taken if each.stage == "confirmation")
            timed_s = sum(turn.get("seconds", 0) for turn in timed)
            is_long = timed_s >= _CONFIRMING_TURNS * self._turn_s  # or a lull could sway them all
            if pairs >= fewest and is_long and gain.interval:
                low, high = gain.interval
                if high < WORTH_AN_EDIT or (low > 1 and high < narrow * gain.value):
                    return

    def _pairs(self, most: int) -> Iterator[tuple[Variant, Variant]]:
        """Yields pairs that swap places, so that a drift favours neither."""
        for number in range(most):
            yield (self._own, self.best) if number % 2 else (self.best, self._own)
