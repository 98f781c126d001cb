"""Reads the stages of a tf.data dataset, as the probe recorded them."""

from collections.abc import Iterator
from typing import Any

from feedbench.commands.profile.records.processes import Loader, Process, Run, site_text
from feedbench.probe.facts import StageFacts


class Stage(StageFacts):
    def __init__(self, facts: dict[str, Any], consumer: "Stage | None") -> None:
        vars(self).update(facts)
        self.after: list[Stage] = [consumer, *consumer.after] if consumer else []  # nearest first

    def __str__(self) -> str:
        return self.call + (f" at {site_text(self.site)}" if self.site else "")

    def first_after(self, *names: str) -> "Stage | None":
        return next((each for each in self.after if each.name in names), None)


def stages_of(loader: Loader) -> list[Stage]:
    """Returns a dataset's stages, from the last one back."""
    stages: list[Stage] = []
    for facts, consumer in loader.facts.get("tf_stages", ()):
        stages.append(Stage(facts, None if consumer is None else stages[consumer]))
    return stages


def training_datasets(run: Run) -> Iterator[tuple[Process, Loader, list[Stage]]]:
    for process in run.ranks:
        for loader in process.training:
            if loader.evaluated < loader.batches / 2 and (stages := stages_of(loader)):
                yield process, loader, stages
