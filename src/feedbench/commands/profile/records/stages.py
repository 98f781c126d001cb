"""Gathers what making a batch costs, in all and by stage, from the script and its workers."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Literal

from feedbench.commands.profile.records.processes import Loader, Place, Process, Run, share_of
from feedbench.probe import stages
from feedbench.probe.facts import LOOP, site_text
from feedbench.probe.facts.costs import (
    COSTS,
    DECODE,
    DECODERS_READ,
    HAND_OVER,
    READ,
    WAITING,
    MeterFacts,
    SourceFacts,
)

GPUS = 8  # of the usual training host
_UNSAMPLED = "dataset"  # the stage of workers that were too idle to be sampled
_PART_OF_DECODING = 0.15
_SLOW_TO_FREE_BYTES = 1e6
_WAITS_ON_THREADS = ("threading.", "queue.", "concurrent.", "multiprocessing.", "selectors.")

Total = Literal["samples", "wall_s", "cpu_s", "others_cpu_s", "queued_s", "collecting_s"]


@dataclass(frozen=True)
class Cost:
    """What one batch of a DataLoader takes on average. Each figure is 0 if nothing was measured."""

    process: Process
    loader: Loader
    source: SourceFacts | None
    meters: list[MeterFacts]

    def of_a_fetch(self, total: Total) -> float:
        measured = sum(each["measured"] for each in self.meters)
        return sum(each[total] for each in self.meters) / measured if measured else 0

    def argument(self, name: str) -> str:
        """Returns what the script calls one of DataLoader's arguments."""
        return f"dataloader_{name}" if self.source and self.source["is_trainers"] else name

    @property
    def workers(self) -> int:
        return self.loader.facts.get("workers", 0)

    @property
    def wait_s(self) -> float:
        """Returns the script's wait, or that of the loop for the thread that reads this loader."""
        loader, process = self.loader, self.process
        if loader.is_read_by_a_thread:
            return process.input_wait_s / loader.background_batches
        return (loader.wait_s + loader.edge_wait_s) / max(1, loader.batches - 1)

    @property
    def step_s(self) -> float:
        """Returns the time in which a batch must be made if the loop is not to wait."""
        if self.loader.is_read_by_a_thread:
            return self.process.step_s / self.loader.background_batches
        is_training = self.loader in self.process.training
        seconds = self.process.step_s if is_training else self.loader.step_s
        return seconds / max(1, self.loader.batches - 1)

    @property
    def hand_over_s(self) -> float:
        """Returns the time to send, receive and pin a batch."""
        return self._sending_s + self.in_script.get(HAND_OVER, 0) + self._pinning_s

    @property
    def _sending_s(self) -> float:
        return fmean([each["sending_s"] for each in self.meters if each["sending_s"]] or [0])

    @property
    def _pinning_s(self) -> float:
        section = self.process.section(COSTS)
        if not (section and self.source and self.source["pins"]):
            return 0
        pinned = [self.process.loaders[x["loader"]] for x in section["sources"] if x["pins"]]
        return section["pinning_s"] / max(1, sum(x.batches + x.background_batches for x in pinned))

    @property
    def in_script(self) -> dict[str, float]:
        """Returns the seconds by stage of the script's own call to the loader."""
        seconds = self.wait_s
        if self.loader.is_read_by_a_thread:
            seconds = self.of_a_fetch("wall_s") or seconds
        elif self.loader.batches > self.loader.passes:  # a pass's first batch is not sampled
            seconds = self.loader.wait_s / (self.loader.batches - self.loader.passes)
        return _scaled(self.source["stages"] if self.source else {}, seconds)

    @property
    def by_stage(self) -> dict[str, float]:
        """Returns the seconds by stage, or nothing if no stack was sampled."""
        found = Counter(self.in_script)
        if self.workers:
            sampled: Counter[str] = Counter()
            for each in self.meters:
                sampled.update(each["stages"])
            if not (found or sampled):
                return {}
            found[HAND_OVER] = self.hand_over_s  # type: ignore[assignment]
            found.update(_scaled(sampled or {_UNSAMPLED: 1}, self.of_a_fetch("wall_s")))
        # A decoder reads as it goes. From the page cache, that is too little to tell apart from it.
        reading_s = found.pop(DECODERS_READ, 0)
        found[DECODE if reading_s < _PART_OF_DECODING * found[DECODE] else READ] += reading_s
        return {name: seconds for name, seconds in found.items() if seconds and name != WAITING}

    @property
    def cpu_s(self) -> float:
        # Beside a fetch in the script, other threads are the model's unless it waits for them.
        has_others = self.workers or waits_on_threads(self.loader.stages)
        others_s = max(self.of_a_fetch("others_cpu_s"), self._sending_s) if has_others else 0
        return self.of_a_fetch("cpu_s") + others_s + self._pinning_s

    @property
    def cores_for_8_gpus(self) -> float | None:
        is_known = self.of_a_fetch("wall_s") and self.step_s
        return GPUS * self.cpu_s / self.step_s if is_known else None


def cost_of(run: Run, process: Process, loader: Loader) -> Cost:
    sections = [section for each in run.processes if (section := each.section(COSTS))]
    key = process.pid, loader.number
    meters = [x for each in sections for x in each["meters"] if (x["owner"], x["loader"]) == key]
    own = process.section(COSTS)
    sources = [each for each in own["sources"] if each["loader"] == loader.number] if own else []
    return Cost(process, loader, next(iter(sources), None), meters)


def in_the_loop(process: Process) -> dict[str, float]:
    """Returns the seconds by stage of the input work that the loop does itself. Taking a large
    batch frees the last one's shared memory, which belongs to the hand-over.
    """
    section, seconds = process.section(COSTS), Counter[str]()
    freeing = [
        tuple(each["taken_at"] or ())
        for each in (section["sources"] if section else ())
        if sum(size for size, _ in each["dtypes"].values()) >= _SLOW_TO_FREE_BYTES
    ]
    for place in process.loop_input:
        is_freeing = not place.call and (place.file, place.line) in freeing
        seconds.update({HAND_OVER: place.seconds} if is_freeing else of_places([place]))
    return _scaled(seconds, process.loop_wait_s)


def is_in_the_loop(process: Process, loader: Loader) -> bool:
    """Tells whether most of a loader's wait is for the loop's own code."""
    own_s = loader.loop_wait_s * (1 - shares(in_the_loop(process)).get(HAND_OVER, 0))
    return loader.kind == LOOP or own_s > loader.input_wait_s / 2


def waits_on_threads(places: Sequence[Place]) -> bool:
    """Tells whether most of some time went to waiting for another thread or process."""
    return share_of(places, _is_waiting) > 1 / 2


def _is_waiting(place: Place) -> bool:
    name = place.innermost or place.function or ""
    return name.startswith(_WAITS_ON_THREADS) or name.endswith(".wait")


def behind_the_loop(process: Process) -> Loader | None:
    """Returns the loader that another thread reads, if the loop's own code only waits for it."""
    busiest = max(process.loaders, key=lambda each: each.background_batches)
    is_feeding = busiest.background_batches >= max(1, process.steps / 2)
    return busiest if is_feeding and waits_on_threads(process.loop_input) else None


def figures(run: Run, process: Process) -> list[dict[str, Any]]:
    """Returns each stage's `name` and its `share` of the making of training's batches."""
    seconds: Counter[str] = Counter()
    for loader in process.training:
        waited_s = loader.input_wait_s - loader.loop_wait_s
        seconds.update(_scaled(_of_loader(run, process, loader), waited_s))
    behind = behind_the_loop(process)
    in_loop = (behind and _of_loader(run, process, behind)) or in_the_loop(process)
    seconds.update(_scaled(in_loop, process.loop_wait_s))
    return [{"name": name, "share": share} for name, share in shares(seconds).items()]


def cores_for_8_gpus(run: Run, process: Process) -> float | None:
    """Returns the cores that loading alone would take on a host with 8 GPUs that step as this one
    does, or None if the CPU time of some of that work was not measured.
    """
    behind = behind_the_loop(process)
    loaders = [each for each in (*process.training, behind) if each and each.kind != LOOP]
    each = [cost_of(run, process, one).cores_for_8_gpus for one in loaders]
    if not behind and is_in_the_loop(process, process.slowest_loader):
        share, waits = process.loop_cpu_share, waits_on_threads(process.loop_input)
        own_s = None if share is None or waits else share * process.loop_wait_s
        # A loader that was too quick to be measured adds nothing to that.
        each = [*filter(None, each), own_s and GPUS * own_s / (process.step_s or own_s)]
    return None if None in each or not each else sum(filter(None, each))


def shares(seconds: Mapping[str, float]) -> dict[str, float]:
    """Returns shares that add up to 1, the largest first."""
    return dict(sorted(_scaled(seconds, 1).items(), key=lambda each: -each[1]))


def of_places(places: Sequence[Place]) -> dict[str, float]:
    """Returns the seconds by stage, as far as the two ends of each sampled stack tell it."""
    seconds: dict[str, float] = {}
    for place in places:
        if name := _stage_at(place):
            seconds[name] = seconds.get(name, 0) + place.seconds
    return seconds


def _stage_at(place: Place) -> str | None:
    if known := stages.known(place.innermost or "") or stages.known(place.call or ""):
        return known
    if place.function and place.function != "<module>":
        name = place.function
    elif place.call or not place.site:
        name = place.call or ""
    else:
        return site_text(place.site).replace(DECODE, "...")  # a file's name is none
    return DECODE if DECODE in name.lower() else name


def _of_loader(run: Run, process: Process, loader: Loader) -> dict[str, float]:
    cost = cost_of(run, process, loader)
    return cost.by_stage if cost.source else of_places(loader.stages)


def _scaled(seconds: Mapping[str, float], total: float) -> dict[str, float]:
    whole = sum(seconds.values())
    return {name: each * total / whole for name, each in seconds.items() if each * total > 0}
