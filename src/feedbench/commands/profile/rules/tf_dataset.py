"""The stages of a tf.data dataset, as `capture.probe.tf_stages` recorded them."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from feedbench.commands.profile.records.records import Loader, Process, Run, Site
from feedbench.commands.profile.rules.outcomes import site_text


@dataclass(eq=False)
class Stage:
    name: str
    call: str
    site: Site | None
    count: int | None  # of take() or repeat(); -1 is for ever
    size: int | None  # of a batch or a buffer
    reshuffles: bool
    reorders: bool  # at random, other than by shuffle()
    draw: str | None
    fixed_draw: str | None
    restarts: bool  # its draws are seeded, and begin again in each iterator
    traced_draw: bool  # its function drew in Python as it was traced
    races: bool  # its calls run at once
    is_fed: bool  # a graph computes its tensors, or is fed them
    remade: bool  # in a later build of the dataset
    reseeded: bool  # and then with another seed, or none
    per_batch: int | None
    after: list["Stage"] = field(default_factory=list)  # the nearest first

    def __str__(self) -> str:
        return self.call + (f" at {site_text(self.site)}" if self.site else "")

    def first_after(self, *names: str) -> "Stage | None":
        return next((each for each in self.after if each.name in names), None)


def stages_of(loader: Loader) -> list[Stage]:
    """From the last one back."""
    stages: list[Stage] = []
    for recorded in loader.facts.get("tf_stages", ()):
        fields = {**recorded, "site": recorded["site"] and tuple(recorded["site"])}
        at = fields.pop("consumer")
        stages.append(Stage(**fields, after=[] if at is None else [stages[at], *stages[at].after]))
    return stages


def training_datasets(run: Run) -> Iterator[tuple[Process, Loader, list[Stage]]]:
    for process in run.ranks:
        for loader in process.training:
            if loader.evaluated < loader.batches / 2 and (stages := stages_of(loader)):
                yield process, loader, stages


def rank_of(process: Process) -> int | None:
    return process.rank if process.world > 1 else None
