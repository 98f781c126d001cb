"""Decides which variants take turns, and confirms the best. It measures nothing itself."""

import math
from collections.abc import Callable

from feedbench.commands.tune.script import fixes, proposals
from feedbench.commands.tune.script.fixes import changed
from feedbench.commands.tune.script.known import Known, Over
from feedbench.commands.tune.script.proposals import NEAR_ENOUGH, WELL_FED
from feedbench.commands.tune.script.runs import Runs
from feedbench.commands.tune.script.timer import Timer
from feedbench.probe.turns import PASSES, STEPS, Order, Variant

_ALIKE, _CLEARLY, _SURELY = 1.03, 1.05, 1.25  # ratios between single turns
_PASSES_AWAITED = 40


class Search:
    """Starts from the script's own variant, and keeps each change that makes it faster."""

    def __init__(self, script: Runs, known: Known, buffer_bytes: int) -> None:
        self._script, self._known, self._timer = script, known, Timer(script, known, buffer_bytes)
        self.best = self._own = known.own
        self.passed_over: list[Variant] = []
        self.is_cut_short = False

    def run(self) -> None:
        if not self._timer.take(self._own, self.best):
            raise Over("too-short")
        for variant in (None, self._own, None):  # twice, which shows how much turns vary
            self._timer.take(variant, self.best)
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
            lambda: self._consider(proposals.remedied(self.best, self._known)),
            lambda: self._consider(changed(self.best, fast=True)),
            self._try_persistence,
            self._try_workers,
            lambda: self._consider(fixes.pinned(self.best, self._known)),
            self._try_cache,
            self._try_torch_threads,
            self._try_prefetch,
        ]

    def _is_near_ceiling(self, ratio: float, variant: Variant | None = None) -> bool:
        return (
            self._known.step_s(variant or self.best) < ratio * self._known.step_s(None) < math.inf
        )

    def _is_done(self) -> bool:
        """Tells whether a further change could hardly earn its place."""
        return self._is_near_ceiling(NEAR_ENOUGH if self.best != self._own else WELL_FED)

    def _try_persistence(self) -> None:
        known, kept = self._known, proposals.kept_alive(self.best, self._known)
        is_unseen = known.record.get("passes", 0) < 2 and not known.steps_a_run
        if kept != self.best and is_unseen and not known.loader["is_stream"]:
            # Only a second epoch shows whether it is safe.
            two_passes_s = 2 * self._timer.a_pass * known.step_s(self.best)
            if two_passes_s < known.left_s() / 2:
                self._script.take(Order(self.best, PASSES, 1), "on to a second epoch")
        self._consider(kept)

    def _try_workers(self) -> None:
        while (more := proposals.more_workers(self.best, self._known)) > self.best.workers:
            if not self._consider(changed(self.best, workers=more)):
                if not self.best.workers:  # one may still help a stream, or a small host
                    self._consider(changed(self.best, workers=1))
                break
            if self._is_done():
                return
        if (workers := self.best.workers) > self._known.cores_a_rank:
            self._consider(changed(self.best, workers=self._known.cores_a_rank))
        are_idle = proposals.has_idle_workers(self.best, self._known)
        if 0 < workers <= self._own.workers and (self.best.fast or are_idle):
            self._consider(changed(self.best, workers=0))  # to receive may cost more than to make

    def _try_cache(self) -> None:
        """Tries it by itself first, since it may leave the workers nothing to do."""
        self._consider(changed(self._own, fast=True, cache=True))
        if not self._is_done():
            self._consider(changed(self.best, fast=True, cache=True))

    def _try_prefetch(self) -> None:
        deeper = changed(self.best, prefetch=max(4, self._own.prefetch))
        if deeper.workers * deeper.prefetch <= self._timer.a_pass // 2:
            self._consider(deeper)

    def _try_torch_threads(self) -> None:
        spare = max(1, self._known.cores_a_rank - self.best.workers)
        if self.best.workers and spare < self._known.loader["torch_threads"]:
            self._consider(changed(self.best, torch_threads=spare))

    def _consider(self, variant: Variant) -> bool:
        """Tries a variant, also with what its turn suggests, and tells whether the best changed."""
        if variant == self.best or not self._is_timed(variant):
            return False
        tried = [variant]
        for propose in (proposals.remedied, proposals.kept_alive):
            further = propose(last := tried[-1], self._known)
            may_gain = further != last and not self._is_near_ceiling(_ALIKE, last)
            if may_gain and self._is_timed(further):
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
        if variant not in taken and self._timer.has_room(self.best):
            self._timer.take(variant, self.best)
        elif variant not in taken:
            self.is_cut_short = True
        is_usable = not fixes.is_idle(variant, known) and not known.has_failed(variant)
        return bool(known.turns(variant)) and is_usable

    def _simplify(self) -> None:
        """Drops each change that the best variant does as well without."""
        for name in fixes.changes(self.best, self._own):
            simpler = changed(self.best, **{name: getattr(self._own, name)})
            is_smaller = simpler != self._own and self._size(simpler) < self._size(self.best)
            if is_smaller and self._is_timed(simpler) and self._is_faster(simpler, 1 / _ALIKE):
                self.best = simpler

    def _take_twice(self, variant: Variant) -> None:
        if len(self._known.turns(variant)) == 1 and self._timer.has_room(self.best):
            self._timer.take(variant, self.best)

    def _await_the_end(self) -> None:
        """Lets a script of short epochs run on, since a cache's gain depends on their number."""
        known = self._known
        if not known.steps_a_run and "cache" in fixes.changes(self.best, self._own):
            pass_s = self._timer.a_pass * known.step_s(self.best)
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
            > (1 / _ALIKE if each == proposals.remedied(own, known) else _ALIKE)
        ]
        fastest_s = min(map(known.step_s, hopeful), default=0)
        alike = (each for each in hopeful if known.step_s(each) <= _CLEARLY * fastest_s)
        self.best = min(alike, key=self._size, default=own)

    def _size(self, variant: Variant) -> tuple[int, int]:
        return len(fixes.changes(variant, self._own)), variant.workers

    def _confirm(self) -> None:
        """Has the best variant confirmed, and turns to the next if it proves unfit."""
        known = self._known
        while self.best != self._own:
            self._timer.confirm(self.best)
            if not fixes.obstacle(self.best, known) and not known.has_failed(self.best):
                return
            known.taken = [x for x in known.taken if x.stage == "search" or "failure" in x.turn]
            self._reconsider()
