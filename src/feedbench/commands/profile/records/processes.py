"""Reads the records that the probe saves, one for each process. Moments are time.monotonic's."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from feedbench.commands.profile.records.memory import Memory
from feedbench.probe.facts import (
    LOOP,
    Cause,
    Content,
    LoaderFacts,
    SectionKey,
    Site,
    StageFacts,
    Times,
    site_text,
)

# Facts are checked by mypy and not as they are read, so that one odd value cannot cost a record.
if TYPE_CHECKING:
    Facts = LoaderFacts
else:
    Facts = dict[str, Any]

_FEWEST_STEPS, _SHORTEST_LOOP_S = 3, 0.05
_STUCK_FROM_S = 2


@dataclass(frozen=True)
class Place:
    """The seconds that samples of a stack fell at one place. Any part of it may be unknown."""

    seconds: float
    file: str | None = None
    line: int | None = None
    function: str | None = None
    call: str | None = None  # the library function called there, or a stage of a dataset
    innermost: str | None = None

    @property
    def site(self) -> Site | None:
        return (self.file, self.line) if self.file and self.line else None

    def is_in(self, modules: tuple[str, ...]) -> bool:
        return any((name or "").startswith(modules) for name in (self.call, self.innermost))


def seconds_of(places: Iterable[Place]) -> float:
    return sum(each.seconds for each in places)


def share_of(places: Sequence[Place], holds: Callable[[Place], bool]) -> float:
    """Returns the share of the seconds that fell at the places of which something holds."""
    return seconds_of(filter(holds, places)) / (seconds_of(places) or 1)


@dataclass(frozen=True)
class Pauses:
    kind: str  # "step", "between epochs", "garbage collection", "input" or "other loader"
    count: int
    seconds: float
    at: list[tuple[int, float]]  # the batch and the moment of the latest ones
    places: list[Place]


@dataclass(eq=False, kw_only=True)
class Loader(Times):
    """One source of batches. `feedbench.probe.loader` explains the counts."""

    number: int
    kind: str
    site: Site | None
    facts: Facts
    cause: Cause | None
    passes: int
    batches: int
    background_batches: int
    trained: int
    evaluated: int
    typical_wait_s: float
    typical_first_wait_s: float
    stages: list[Place]
    pauses: list[Pauses]
    # Now and then: the steps so far, and the seconds of input wait, of steps and of the rest.
    totals: list[tuple[float, float, float, float]]

    role: str = ""  # "training" or "validation", where its process has used both

    def __str__(self) -> str:
        if self.kind == LOOP:
            return "the loop's own input code"
        name = " ".join(filter(None, ["the", self.role, self.kind]))
        return name + (f" at {site_text(self.site)}" if self.site else "")

    @cached_property
    def tf_stages(self) -> list[StageFacts]:
        """Returns a tf.data dataset's stages, from the last one back."""
        stages: list[StageFacts] = []
        for facts, consumer in self.facts.get("tf_stages", ()):
            stages.append(StageFacts(None if consumer is None else stages[consumer], **facts))
        return stages

    @property
    def mean_step_s(self) -> float:
        return self.step_s / max(1, self.steps)

    @property
    def total_s(self) -> float:
        return self.input_wait_s + self.step_s + self.other_s

    @property
    def is_read_by_a_thread(self) -> bool:
        """Tells whether another thread than the training loop's takes most of its batches."""
        return self.background_batches > self.batches

    @property
    def dataset_site(self) -> Site | None:
        """Returns where the user's dataset makes a sample, or else where the loader is made."""
        return self.facts["dataset_site"] or self.site


@dataclass(frozen=True)
class FirstStep:
    began: float
    wait_s: float
    ended: float | None
    compile_s: float = 0
    places: list[Place] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Process:
    pid: int
    rank: int
    world: int
    saved: float
    finished: bool  # or else it was killed, and what followed `saved` is lost
    waiting: tuple[int, float] | None  # the loader that it was in when saved, and since when
    imported: list[str]
    first_step: FirstStep | None
    loop_ended: float
    loaders: list[Loader]
    sections: dict[str, Any]  # read them with `section`
    not_checked: list[str]
    failures: dict[str, str]
    saw_gradients: bool = False
    last_step_s: float = 0  # from the last call to a loader to the last gradients
    trained_steps: int = 0
    sees_input: bool = False  # the model's calls were seen, and so the work just before them
    other_work_s: float = 0  # of the steps: outside the model, and making no batch
    other_work: list[Place] = field(default_factory=list)
    loop_cpu_share: float | None = None  # of the loaders' `loop_wait_s`, at most
    starved: list[Place] = field(default_factory=list)  # the loop's own input since the last step
    device_busy: tuple[int, int] = (0, 0)  # samples within loaders: all, and with the device busy
    after_loop: list[Place] = field(default_factory=list)
    loop_input: list[Place] = field(default_factory=list)  # where the loaders' `loop_wait_s` went

    def __post_init__(self) -> None:
        others = [each for each in self.loaders if each.batches and each not in self.training]
        if self.training and self.training[0].trained and any(x.kind != LOOP for x in others):
            for loader in self.training:
                loader.role = "training"
            for loader in others:  # a look at one batch is no validation
                loader.role = "validation" * (loader.batches > 1 or loader.passes > 1)

    def section(self, section: SectionKey[Content]) -> Content | None:
        """Returns what a hook recorded of the whole process, if it did."""
        return self.sections.get(section.name)

    @property
    def loop_s(self) -> float:
        """Returns the seconds from the end of the first step to the end of the last."""
        return sum(loader.total_s for loader in self.loaders) + self.last_step_s

    @property
    def step_s(self) -> float:
        return sum(loader.step_s for loader in self.training) + self.last_step_s

    @property
    def mean_step_s(self) -> float:
        return self.step_s / max(1, self.timed_steps)

    @property
    def steps(self) -> int:
        return self.trained_steps if self._has_own_steps else self.training[0].batches

    @property
    def timed_steps(self) -> int:
        """Returns the steps after the first."""
        return self.steps - 1 if self._has_own_steps else self.training[0].steps

    @property
    def _has_own_steps(self) -> bool:
        return any(each.kind == LOOP and each.trained for each in self.training)

    @property
    def is_long_enough(self) -> bool:
        """Tells whether the loop was long enough to say anything of its input wait."""
        return self.timed_steps >= _FEWEST_STEPS and self.loop_s >= _SHORTEST_LOOP_S

    @cached_property
    def training(self) -> list[Loader]:
        """Returns the loaders that feed training, busiest first. Without gradients it guesses."""
        used = sorted((each for each in self.loaders if each.batches), key=lambda x: -x.step_s)
        if any(each.trained for each in used):
            busiest = max(used, key=lambda each: (each.trained, each.kind == LOOP))
            others = [each for each in used if each.trained >= each.batches / 2]
            return [busiest, *(each for each in others if each is not busiest)]
        if self.saw_gradients:
            return []  # training was fed in some other way
        return ([each for each in used if each.evaluated < each.batches / 2] or used)[:1]

    @property
    def slowest_loader(self) -> Loader:
        return max(self.training, key=lambda each: each.input_wait_s)

    @property
    def input_wait_s(self) -> float:
        return sum(loader.input_wait_s for loader in self.training)

    @property
    def loop_wait_s(self) -> float:
        return sum(loader.loop_wait_s for loader in self.training)

    @property
    def stuck(self) -> tuple[float, str] | None:
        """Returns how long it had waited for a batch when it was saved, and on what, if long."""
        if self.waiting:
            seconds, where = self.saved - self.waiting[1], str(self.loaders[self.waiting[0]])
        else:
            seconds = seconds_of(self.starved)
            top = max(self.starved, key=lambda each: each.seconds, default=Place(0))
            where = site_text(top.site) if top.site else "a library"
        usual_s = self.input_wait_s / max(1, self.timed_steps) if self.training else 0
        return (seconds, where) if seconds > _STUCK_FROM_S + 10 * usual_s else None

    @property
    def is_input_timed(self) -> bool:
        """Tells whether any of its input was timed, and not only its steps."""
        return self.sees_input or self.training[0].kind != LOOP

    @property
    def input_wait_share(self) -> float:
        return self.input_wait_s / self.loop_s

    @property
    def rank_if_several(self) -> int | None:
        return self.rank if self.world > 1 else None


@dataclass(frozen=True, eq=False)
class Run:
    """All that is known of one run of a script. Every rule is given it."""

    began: float
    ended: float
    attached: bool  # some Python loaded the probe
    processes: list[Process]
    memory: Memory | None = None  # what was read of the processes from outside
    problems: list[str] = field(default_factory=list)  # what could not be read, and why
    is_over: bool = True  # or else the records are of the run so far, each from its own moment
    unreached_steps: int | None = None  # a limit that did not end it

    @cached_property
    def ranks(self) -> list[Process]:
        """Returns the processes with a training loop, without helpers that only read data."""
        looping = [each for each in self.processes if each.first_step and each.training]
        trained = [each for each in looping if each.training[0].trained]
        return sorted(trained or looping, key=lambda each: (each.rank, each.loop_ended))

    @cached_property
    def slowest(self) -> Process | None:
        """Returns the rank that waits most, since the others wait for it."""
        timed = [x for x in self.ranks if x.timed_steps and x.loop_s and x.is_input_timed]
        return max(timed, key=lambda each: each.input_wait_share, default=None)


def of(record: dict[str, Any]) -> Process:
    return msgspec.convert(record, Process)


def read(folder: Path) -> tuple[list[Process], list[str]]:
    """Returns the sound records in a folder, and a clause about each of the others."""
    processes, problems = [], []
    if not folder.is_dir():
        problems.append(
            f"the script's processes, since the folder {folder} was removed as they ran"
        )
    for file in sorted(folder.glob("[0-9]*-*[0-9].json")):
        try:
            # Unlike msgspec, json takes NaN and file names that are not Unicode.
            record = json.loads(file.read_bytes(), parse_constant=lambda _: None)
            processes.append(of(record))
        except (OSError, ValueError, msgspec.MsgspecError) as error:
            pid = file.name.partition("-")[0]
            problems.append(f"process {pid}, whose record could not be read ({error})")
    return processes, problems
