"""Decides how long each turn lasts, and times a fix against the script's own variant in pairs."""

from collections.abc import Callable
from functools import partial

from feedbench.commands.tune.script import fixes
from feedbench.commands.tune.script.known import MOST_RUNS, Known, Stage, Taken
from feedbench.commands.tune.script.runs import Runs
from feedbench.probe.turns import CEILING, PASSES, STEPS, Order, Variant, window

WORTH_AN_EDIT = 1.03  # the least gain that is reported, however sure it is
_SEARCH_SHARE = 0.6  # of the budget that is left once the script trains
_TURNS_A_BUDGET, _SHORTEST_TURN_S, _LONGEST_TURN_S = 150, 0.5, 5.0
_MOST_STEPS = 2000
_MOST_PARTS = 400  # of the batches in a buffer, since each may keep a file open
_PATIENCE_S = 10  # for a batch from a variant's worker, beyond what the script's own have needed
_FEWEST_PAIRS, _MOST_PAIRS, _NARROW = 3, 10, 1.05
_WHOLE_PAIRS, _WHOLE_NARROW = 2, 1.15
_CONFIRMING_TURNS = 6  # of the usual length, in all
RUNS_TO_SEARCH = MOST_RUNS - 2 * _WHOLE_PAIRS


class Timer:
    """Gives the script its orders, and adds each turn to what is known."""

    def __init__(self, script: Runs, known: Known, buffer_bytes: int) -> None:
        self._script, self._known, self._buffer_bytes = script, known, buffer_bytes
        self._own, left_s = known.own, known.left_s()
        self._kept_s = left_s * (1 - _SEARCH_SHARE)
        self._turn_s = min(max(left_s / _TURNS_A_BUDGET, _SHORTEST_TURN_S), _LONGEST_TURN_S)

    @property
    def a_pass(self) -> int:
        return self._known.steps_a_pass or _MOST_STEPS

    def has_room(self, best: Variant) -> bool:
        kept_s = self._kept_s / (2 if best == self._own else 1)  # there may be none to confirm
        return self._known.left_s() > kept_s and self._known.runs < RUNS_TO_SEARCH

    def take(self, variant: Variant | None, best: Variant, stage: Stage = "search") -> bool:
        """Gives a turn to a variant, or with None to the ceiling. Tells whether it was timed."""
        if not (order := self._order(variant, best, stage)):
            return False
        title = fixes.label(variant, self._own) if variant else "the ceiling"
        for tries in (1, 2, 3):  # the end of a pass may cut a turn short
            turn = self._script.take(order, title + ", again" * (stage == "confirmation"))
            if "failure" in turn or turn["steps"] >= min(self._fewest(order), self.a_pass):
                break
            turn = {"steps": 0}
            if stage == "search" and tries > 1 and not self.has_room(best):
                break
        self._known.taken.append(Taken(order.variant, order.kind, stage, turn))
        return "seconds" in turn

    def confirm(self, best: Variant) -> None:
        """Times the best and the script's own afresh, since the best may only have been lucky."""
        if (pairs := self._whole_pairs(best)) >= _WHOLE_PAIRS:
            self._in_pairs(best, self._take_whole, _WHOLE_PAIRS, pairs, _WHOLE_NARROW)
        else:
            take = partial(self.take, best=best, stage="confirmation")
            self._in_pairs(best, take, _FEWEST_PAIRS, _MOST_PAIRS, _NARROW)

    def _fewest(self, order: Order) -> int:
        return window(order, self._known.loader["is_stream"])[2]

    def _order(self, variant: Variant | None, best: Variant, stage: Stage) -> Order | None:
        known, own = self._known, self._known.latest(self._own)
        kind, group = STEPS if variant else CEILING, known.record.get("group", 1)
        order = Order(variant or fixes.pinned(self._own, known), kind, 0, group)
        steps = fewest = self._fewest(order)
        if own:
            like = known.latest(variant or best) or known.latest(best)
            seconds = self._turn_s * (2 if stage == "confirmation" else 1)
            # A script of a few short epochs has few steps to spare.
            is_short = stage == "search" and known.record.get("passes", 0) <= 5
            most = min(_MOST_STEPS, self.a_pass // (3 if is_short else 1))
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

    def _whole_pairs(self, best: Variant) -> int:
        """Returns how often both can run from start to end, which is just what a user will time."""
        known = self._known
        if not known.steps_a_run:
            return 0
        loops_s = known.steps_a_run * (known.step_s(self._own) + known.step_s(best))
        pair_s = 1.2 * (loops_s + 2 * (known.startup_s + 1))
        return min((MOST_RUNS - known.runs) // 2, int((known.left_s() - 5) / pair_s))

    def _take_whole(self, variant: Variant) -> bool:
        self._script.end()
        title = f"{fixes.label(variant, self._own)}, from start to end"
        turn = self._script.take(Order(variant, PASSES, 1 << 30), title)
        self._known.taken.append(Taken(variant, PASSES, "confirmation", turn))
        return "seconds" in turn

    def _in_pairs(
        self, best: Variant, take: Callable[[Variant], bool], fewest: int, most: int, narrow: float
    ) -> None:
        """Times both until the fix is out, or is known to within the ratio `narrow`."""
        for pairs in range(1, most + 1):
            # They swap places, so that a drift favours neither.
            pair = (best, self._own) if pairs % 2 else (self._own, best)
            if not all(map(take, pair)) or fixes.obstacle(best, self._known):
                return
            gain = self._known.gain(best, "confirmation")
            timed = (each.turn for each in self._known.taken if each.stage == "confirmation")
            timed_s = sum(turn.get("seconds", 0) for turn in timed)
            is_long = timed_s >= _CONFIRMING_TURNS * self._turn_s  # or a lull could sway them all
            if pairs >= fewest and is_long and gain.interval:
                low, high = gain.interval
                if high < WORTH_AN_EDIT or (low > 1 and high < narrow * gain.value):
                    return
