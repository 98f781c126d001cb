"""What was seen of a DataLoader's dataset, gathered from the script and its workers."""

from dataclasses import dataclass
from itertools import groupby
from typing import Any

import msgspec

from feedbench.commands.profile.records.records import Loader, Place, Process, Run

Sums = list[int | None]  # a checksum for each part of a sample
_LOOP = "torch.utils.data._utils.worker._worker_loop"


@dataclass(frozen=True)
class Pass:
    """One process's part in one of a loader's early passes."""

    opening: int
    fetches: int  # that were timed: the early ones, and some of the rest
    first_fetch_s: float
    fetch_s: float  # of the others
    sums: list[tuple[int | None, Sums]]  # with the sample's index, unless it is a stream's
    draws: dict[str, list[int]]  # by generator: its state before each early fetch that drew from it
    reads: dict[str, float]
    worker: int | None = None
    start_s: float = 0  # from the opening until the worker ran

    @property
    def draws_throughout(self) -> bool:
        """Draws in one fetch only are a shuffle or some set-up, not augmentation."""
        return any(len(states) >= 2 for states in self.draws.values())


@dataclass(frozen=True)
class Fetches:
    passes: list[Pass]
    starting: list[Place]  # until a pass's first batch
    stages: list[Place]

    @property
    def usual_fetch_s(self) -> float:
        later = sum(max(0, each.fetches - 1) for each in self.passes)
        return sum(each.fetch_s for each in self.passes) / later if later else 0


def of(run: Run, process: Process, loader: Loader) -> Fetches:
    def places(found: Any) -> list[Place]:
        return msgspec.convert(found, list[Place])

    gathered = Fetches([], places(loader.facts.get("starting", [])), [])
    for each in run.processes:
        section = each.sections.get("fetches") or {"passes": []}
        own = [
            one
            for one in section["passes"]
            if (one["owner"], one["loader"]) == (process.pid, loader.number)
        ]
        gathered.passes.extend(msgspec.convert(own, list[Pass]))
        if own and each is not process:
            gathered.stages.extend(places(section["stages"]))
            # Otherwise it is the worker's own loop, waiting for its first indices.
            at_work = (one for one in places(section["starting"]) if one.file or one.call != _LOOP)
            gathered.starting.extend(at_work)
    return gathered


def whole_openings(loader: Loader) -> list[int]:
    """Those that were epochs of one training, and not a look at one batch."""
    openings = loader.facts.get("openings", [])
    most = max((each["batches"] for each in openings), default=0)
    whole = [at for at, each in enumerate(openings) if each["batches"] >= max(1, min(2, most))]
    trainings = groupby(whole, key=lambda at: openings[at].get("training"))
    return max((list(epochs) for _, epochs in trainings), key=len, default=[])


def by_index(passes: list[Pass]) -> dict[int, Sums]:
    return {index: sums for each in passes for index, sums in each.sums if index is not None}
