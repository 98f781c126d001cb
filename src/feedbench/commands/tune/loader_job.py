"""One run of a copy of a user's DataLoader against the emulated device."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice, repeat
from pathlib import Path
from typing import Any

from feedbench.commands.tune import users_loader
from feedbench.commands.tune.pipeline_job import lock_step
from feedbench.commands.tune.readings import Watched, watched
from feedbench.devices import loop
from feedbench.devices.ahead import is_read_ahead, placed_ahead
from feedbench.devices.batches import sample_count
from feedbench.devices.emulated import Emulated
from feedbench.errors import FeedbenchError
from feedbench.jobs import job


@dataclass(frozen=True)
class LoaderJob:
    loader: Path
    keywords: Mapping[str, Any] | None  # None for batches that are already in place
    step_ms: float
    world: int
    warm_up: int
    timed: int
    epoch_steps: int | None = None  # at which to end each epoch early

    def run(self, context: job.Context) -> Watched:
        keywords, due = self.keywords or {}, self.warm_up + self.timed
        arguments = users_loader.unpacked(
            self.loader, with_workers=bool(keywords.get("num_workers"))
        )
        batches = repeat(None) if self.keywords is None else self._epochs(arguments | {**keywords})
        device = Emulated(self.step_ms, others=lock_step(context, self.world, due))
        context.heartbeat.timing = True  # its memory is read at the end

        def observe(step: list[Any]) -> int:
            context.heartbeat.beat()
            return sample_count(step[0])

        return watched(loop.eager_steps([batches]), device, observe, (self.warm_up, due))

    def _epochs(self, arguments: dict[str, Any]) -> Iterator[Any]:
        from torch.utils.data import DataLoader

        warnings.filterwarnings("ignore", "This DataLoader will create")
        loader, most = DataLoader(**arguments), self.epoch_steps
        if most and not users_loader.is_stream(loader.dataset):
            # At the sampler: after a `break`, lasting workers would first finish what they began.
            name = "sampler" if loader.batch_sampler is None else "batch_sampler"
            vars(loader)[name], most = _CutShort(getattr(loader, name), most), None
        is_ahead = is_read_ahead(loader, self.step_ms)
        while True:
            count, epoch = 0, islice(loader, most)
            for batch in placed_ahead(epoch) if is_ahead else epoch:
                count += 1
                yield batch
            if not count:
                raise FeedbenchError(
                    "an epoch had no batches. Its dataset and its sampler must start again each "
                    "time that they are iterated"
                )


@dataclass(frozen=True)
class _CutShort:
    sampler: Iterable[Any]
    steps: int

    def __iter__(self) -> Iterator[Any]:
        return islice(self.sampler, self.steps)
