"""Runs one timed repeat: an epoch of warm-up, then the timed epochs, on every replica."""

import os
import statistics
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from time import monotonic

from feedbench.commands.compare.jobs.cache_sampler import CacheSampler, CacheSamples
from feedbench.commands.compare.jobs.observer import Evictor, Observer
from feedbench.commands.compare.jobs.rigs import rig_for
from feedbench.commands.compare.jobs.rigs.base import Rig, Setup
from feedbench.data.source import Array
from feedbench.devices import loop
from feedbench.errors import FeedbenchError
from feedbench.jobs import job
from feedbench.machine import gpu_watch, memory
from feedbench.timing.timeline import Timeline


@dataclass(frozen=True)
class Timed:
    """All that one process recorded of a repeat."""

    timeline: Timeline
    ids: list[list[Array]]  # for each step, for each of the process's replicas
    idle_method: str
    startup_s: float
    memory_bytes: int  # of all that its launch runs, in the launch's first process
    cache_bytes_by_epoch: list[int]
    handover_s: float | None  # for each batch
    gpu_samples: list[gpu_watch.GpuSamples]
    cache_samples: CacheSamples | None
    first_batch: dict[str, Array]  # kept only in a cache run
    disk_read_bytes: int | None  # after the warm-up
    cores_busy: float = 0


@dataclass(frozen=True)
class TimedJob:
    setup: Setup

    def run(self, context: job.Context) -> Timed:
        setup = self.setup
        rig, sampler, evictor = rig_for(setup, context), None, None
        if setup.cold and setup.spec:
            evictor, rig.began = Evictor(rig.work.source, rig.caches), monotonic()
        if setup.watch:
            # One process sees every process's reads.
            paths = [] if context.process else list(getattr(rig.work.source, "paths", []))
            sampler = CacheSampler(rig.caches.meters, paths)
        steps, device = rig.training()
        startup_s = monotonic() - rig.began
        observer = Observer(
            rig.caches.meters, rig.steps_per_epoch, context.heartbeat, sampler, evictor
        )
        context.heartbeat.beat()
        with closing(steps):
            rig.barrier()
            if sampler:
                sampler.start()
            watched = context.heartbeat.marking_waits(steps) if setup.peers else steps
            with gpu_watch.watching(rig.gpus, lambda: observer.is_warm) as gpu_samples:
                timeline = loop.record(islice(watched, rig.due), device, observer)
            cores_busy, disk_read_bytes = observer.cores_busy(), observer.finish()
            cache_samples = sampler.stop() if sampler else None
            _require_every_step(rig, timeline.steps)
            rig.barrier()
            held = 0 if context.process else memory.tree_bytes(os.getppid())
            rig.part()
        if setup.watch and setup.watch.keep:
            rig.caches.keep_caches()
        warm = rig.handover.seconds[rig.steps_per_epoch * len(rig.ranks) :] if rig.handover else []
        return Timed(
            timeline,
            observer.ids,
            device.idle_method,
            startup_s,
            held,
            observer.cache_bytes,
            statistics.fmean(warm) if warm else None,
            gpu_samples,
            cache_samples,
            observer.first_batch,
            disk_read_bytes,
            cores_busy,
        )


def _require_every_step(rig: Rig, steps: int) -> None:
    setup = rig.setup
    others_wait = setup.peers or (setup.processes > 1 and setup.device.kind != "emulated")
    if steps < rig.due and others_wait:
        raise FeedbenchError(f"a replica ran out of data at step {steps} of {rig.due}")
