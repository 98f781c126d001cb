"""What is known of the script so far, and the time that a step takes under each variant."""

import math
import statistics
from dataclasses import dataclass, field
from time import monotonic
from typing import Literal, NamedTuple

from feedbench.probe.turns import CEILING, PASSES, Loader, Record, Turn, Variant
from feedbench.timing.significance import SMALLEST_REAL, students_t

MOST_RUNS = 10
_RECURRING = 3  # turns with a pause, for pauses to be a part of the loop
_MISSES = 0.1  # of an interval, half of them on each side
_FACTS = {"world", "group", "between_s", "is_rebuilt", "changed_in_pass", "changed_between"}
_FACTS |= {"overwrites", "overlaps", "has_twin", "has_odd_twin"}

Stage = Literal["search", "confirmation"]


class Over(Exception):
    """No more turns can be taken. The `reason` is the result's `stopped_by`."""

    def __init__(self, reason: str, failure: str | None = None) -> None:
        self.reason, self.failure = reason, failure


class Taken(NamedTuple):
    variant: Variant
    kind: str  # of its order
    stage: Stage
    turn: Turn


class Gain(NamedTuple):
    value: float
    interval: tuple[float, float] | None  # which holds the true one 9 times in 10


@dataclass
class Known:
    deadline: float
    cores: int  # that feedbench may use
    allowed_cores: int  # by its affinity, which a quota may make more than those
    runs: int = 0
    startup_s: float = 0.0
    record: Record = field(default_factory=Record)
    ranks: int = 1
    steps_a_run: int | None = None  # once the script has been seen to end
    passes_a_run: int = 1
    taken: list[Taken] = field(default_factory=list)

    @property
    def loader(self) -> Loader:
        return self.record["loader"]

    @property
    def own(self) -> Variant:
        return Variant(*self.loader["own"])

    @property
    def steps_a_pass(self) -> int | None:
        return self.record.get("longest_pass") or self.loader["batches"]

    @property
    def cores_a_rank(self) -> int:
        return max(1, self.cores // self.ranks)

    def left_s(self) -> float:
        return self.deadline - monotonic()

    def learn(self, ranks: list[Record], since_start_s: float) -> None:
        if not self.record:
            self.record, self.startup_s = {"loader": ranks[0]["loader"]}, since_start_s
        self.ranks = max(self.ranks, len(ranks))
        for each in reversed(ranks):
            self.record.update({k: v for k, v in each.items() if k in _FACTS})  # type: ignore[typeddict-item]
            self.record["passes"] = max(self.record.get("passes", 0), each["passes"])
            longest = max(self.record.get("longest_pass", 0), each.get("longest_pass", 0))
            self.record["longest_pass"] = longest

    def learn_length(self, record: Record) -> None:
        self.steps_a_run, self.passes_a_run = record["steps"], max(1, record["passes"])

    def turns(self, variant: Variant | None, stage: Stage = "search") -> list[Taken]:
        """Returns the timed turns of a variant, or with None those of the ceiling."""
        return [
            each
            for each in self.taken
            if each.stage == stage
            and "seconds" in each.turn
            and (None if each.kind == CEILING else each.variant) == variant
        ]

    def latest(self, variant: Variant) -> Turn:
        turns = self.turns(variant)
        return turns[-1].turn if turns else {}

    def has_failed(self, variant: Variant) -> bool:
        return any(each.variant == variant and "failure" in each.turn for each in self.taken)

    def step_s(self, variant: Variant | None, stage: Stage = "search") -> float:
        """Returns a step's share of the whole loop, or infinity if none was timed."""
        logs = self._logs(variant, stage)
        return math.exp(statistics.fmean(logs)) if logs else math.inf

    def gain(self, variant: Variant | None, stage: Stage = "search") -> Gain:
        """Returns a variant's speed over the script's own, from the turns of one stage. If it
        took few, how much turns vary is learnt from all the variants that took several.
        """
        sides = self._logs(self.own, stage), self._logs(variant, stage)
        value = math.exp(statistics.fmean(sides[0]) - statistics.fmean(sides[1]))
        if ends := _by_ranks(*sides):
            least = math.exp(SMALLEST_REAL)
            return Gain(value, (min(ends[0], value / least), max(ends[1], value * least)))
        stages: set[Stage] = {stage} if min(map(len, sides)) > 1 else {stage, "search"}
        variants = {None, *(each.variant for each in self.taken)}
        groups = [logs for each in variants for of in stages if (logs := self._logs(each, of))]
        if not (freedom := sum(len(logs) - 1 for logs in groups)):
            return Gain(value, None)
        variance = sum(len(logs) * statistics.pvariance(logs) for logs in groups) / freedom
        error = math.sqrt(sum(variance / len(logs) for logs in sides))
        width = math.exp(max(SMALLEST_REAL, students_t(freedom, _MISSES) * error))
        return Gain(value, (value / width, value * width))

    def pauses_recur(self) -> bool:
        return sum(bool(each.turn.get("pause_s")) for each in self.taken) >= _RECURRING

    def _logs(self, variant: Variant | None, stage: Stage) -> list[float]:
        return [math.log(self._step_s(each)) for each in self.turns(variant, stage)]

    def _step_s(self, taken: Taken) -> float:
        """Spreads each cost over the steps that share it in the script: the workers' start and the
        validation over a pass, and what is paid once over a run, if its length is known.
        """
        turn, a_pass = taken.turn, self.steps_a_pass
        if taken.kind == PASSES:
            return turn["seconds"] / turn["steps"]
        step_s = turn["step_s"]
        if a_pass and taken.kind != CEILING and not self.loader["is_stream"]:
            step_s += (turn["seconds"] - turn["steps"] * step_s) / max(a_pass, turn["steps"])
        if self.steps_a_run:
            step_s += max(0, turn.get("fill_s", 0) - step_s) / self.passes_a_run
            step_s += turn.get("once_s", 0) / self.steps_a_run
        if self.pauses_recur():
            timed = [each.turn for each in self.taken if "pause_s" in each.turn]
            step_s += sum(each["pause_s"] for each in timed) / sum(each["steps"] for each in timed)
        return step_s + (self.record.get("between_s", 0) / a_pass if a_pass else 0)


def _by_ranks(slower: list[float], faster: list[float]) -> tuple[float, float] | None:
    """Returns Mann and Whitney's interval for a ratio, from logarithms, if there are enough.

    A starved script's times have a long tail, which would hide a sure gain from Student's t.
    """
    gaps = sorted(one - other for one in slower for other in faster)
    spread = math.sqrt(len(gaps) * (len(slower) + len(faster) + 1) / 12)
    outside = math.floor(
        (len(gaps) - 1) / 2 + statistics.NormalDist().inv_cdf(_MISSES / 2) * spread
    )
    return (math.exp(gaps[outside]), math.exp(gaps[-1 - outside])) if outside >= 0 else None
