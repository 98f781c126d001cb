"""The scenarios' builders. Each differs from `healthy` in one way."""

import os
import signal
from dataclasses import replace
from typing import Any

import numpy as np

from feedbench.commands.cache.scenarios.parts import Parts, builder
from feedbench.workloads.workload import Workload


@builder
def healthy(p: Parts, name: str = "healthy") -> Any:
    return p.augmented(p.shuffled(p.decoded(p.ids).cache(p.path(name))).repeat())


@builder
def cache_after_repeat(p: Parts) -> Any:
    return p.augmented(p.decoded(p.shuffled(p.ids).repeat()).cache(p.path("after-repeat")))


@builder
def pass_cut_short(p: Parts) -> Any:
    # Every sample is taken, but the end is never asked for, and only the end finishes a cache.
    one_epoch = p.decoded(p.ids).cache(p.path("cut-short")).take(len(p.ids))
    return p.augmented(p.shuffled(one_epoch).repeat())


@builder
def augment_before_cache(p: Parts) -> Any:
    return p.shuffled(p.augmented(p.decoded(p.ids)).cache(p.path("augment-before"))).repeat()


@builder
def shuffle_before_cache(p: Parts) -> Any:
    return p.augmented(p.decoded(p.shuffled(p.ids)).cache(p.path("shuffle-before")).repeat())


@builder
def memory_cache_sorted_by_length(p: Parts) -> Any:
    return p.augmented(p.shuffled(p.decoded(p.ids_by_length).cache(), batches=4).repeat())


def after_an_edit(work: Workload, **keywords: Any) -> Any:
    return healthy(work, name="stale", **keywords)


def after_a_kill(work: Workload, **keywords: Any) -> Any:
    return healthy(work, name="locked", **keywords)


def run_before_the_edit(work: Workload, world: int) -> None:
    """A whole epoch, from when the source's last sample was listed first."""
    earlier = replace(work, source=work.source.take(np.roll(np.arange(len(work)), 1)))
    for rank in range(world):
        for _ in after_an_edit(earlier, rank=rank, world=world, epochs=2):
            pass


def run_until_killed(work: Workload, world: int) -> None:
    writers = []
    for rank in range(world):
        writers.append(iter(after_a_kill(work, rank=rank, world=world, shuffle=False)))
        next(writers[-1])
    os.kill(os.getpid(), signal.SIGKILL)
