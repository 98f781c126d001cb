"""Tunes a stock pipeline on a workload, and may turn to its cached builders."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np

from feedbench.commands.compare import plan
from feedbench.commands.compare.jobs.reading import MOST_IN_FLIGHT, ReadingJob, seconds_within
from feedbench.commands.compare.jobs.rigs.base import Setup
from feedbench.commands.compare.request import Request
from feedbench.commands.compare.rows import data
from feedbench.commands.compare.rows.streams import block_samples
from feedbench.commands.compare.views.notes import of_storage
from feedbench.commands.tune import snippet, streams
from feedbench.commands.tune.jobs.stages import WorkloadStages
from feedbench.commands.tune.jobs.timed import PipelineJob
from feedbench.commands.tune.result import Stages
from feedbench.commands.tune.search import PREFETCHES, Performance, Setting, parallel_counts
from feedbench.commands.tune.trials import Target, Weigh
from feedbench.commands.tune.variants import Variant, cache_variants
from feedbench.data.source import Array
from feedbench.errors import FeedbenchError
from feedbench.frameworks import FOR_MODELS
from feedbench.jobs.runner import JobFailed, Runner
from feedbench.jobs.server_handle import ServerSpec
from feedbench.machine.cores import cores_per_replica
from feedbench.pipelines._specs import STOCK, PipelineSpec
from feedbench.units import size_text
from feedbench.workloads import layout
from feedbench.workloads.workload import Workload

# What a cache must leave for each replica: some batches, and room for decoders and threads.
_SPARE_BATCHES, _SPARE_BYTES = 6, 50_000_000
_SAMPLES_FOR_STAGES, _REMOTE_PROBE_EPOCHS, _ROUNDS_OF_READS = 256, 2, 4


class PipelineTarget(Target):
    def __init__(self, request: Request, cache: bool, made_by: Mapping[str, Any] | None) -> None:
        # `made_by` are the arguments of `feedbench.workload`, if the code must make it too.
        self._request, self._work, self._spec = request, request.work, request.specs[0]
        self._may_cache, self._made_by = cache, made_by
        self.device, self.gpus, self.notes = request.device, request.gpus[-1], []
        self.cache_directories = request.cache_directories
        self._variants: list[Variant] = []
        self._sized: dict[int, tuple[Workload, Path]] = {}
        self._floor_bytes = 0
        self._usual = streams.streaming(self._work, self._spec.settings)
        if note := STOCK[self._spec.name].decoder_note(self._work):
            self.notes.append(f"{self._spec.name}: {note}.")
        needed = STOCK[self._spec.name].requirement
        tensors = FOR_MODELS.get(self._spec.settings.get("framework", ""), needed)
        self._framework = needed.framework
        self.server = ServerSpec(None, (PipelineJob.__module__, *tensors.modules))

    def described(self) -> dict[str, Any]:
        return data.described(self._work, self._request.screen, [])

    def floor(self, runner: Runner, steps: int) -> Performance:
        try:
            found = self._run(runner, "Measuring the floor", None, (1, 1, steps), self.step_s)
        except JobFailed as failure:
            if advice := STOCK[self._spec.name].requirement.advice_after(str(failure)):
                raise FeedbenchError(f"{self._spec.label} cannot run: {advice}") from failure
            raise
        self._floor_bytes = found.memory_bytes
        return found

    def space(self, runner: Runner, spare_bytes: int) -> list[Setting]:
        work = self._sized_for(runner, 1)[0]
        shape = layout.x_shape(work, np.arange(work.batch_size))
        batch_bytes = math.prod(shape) * work.recipe.dtype.itemsize
        spare = spare_bytes - self.gpus * (_SPARE_BATCHES * batch_bytes + _SPARE_BYTES)
        note, requests = self.notes.append, self._ample_requests(runner)
        how = self._usual._replace(requests=requests or self._usual.requests)
        if held := streams.held_bytes(self._work, how, self.gpus):
            spare -= round(held)
            note(
                f"Memory includes up to {size_text(held)} for streaming, with "
                f"shuffle_buffer={how.shuffle_buffer}. A smaller buffer mixes less well."
            )
        self._variants = cache_variants(self._work, self._spec, self._may_cache, spare, note)
        if not self._variants:
            raise FeedbenchError(f"{self.notes[-1]} Raise the memory budget, or tune another.")
        space = [each for cache in range(len(self._variants)) for each in self._settings(cache)]
        if requests:
            space = [each.with_requests(requests) for each in space]
        # Trials do not time the epoch that fills a cache, so they cannot show that fewer would do.
        return [replace(each, requests=0) if self.cache_bytes(each) else each for each in space]

    def probe(self, runner: Runner, title: str, setting: Setting, least_steps: int) -> Performance:
        # The best of a few short epochs: a cache checks its samples when it first serves them.
        epochs = 3 if self.cache_bytes(setting) else 1
        steps = min(least_steps, max(setting.depth, plan.FEWEST_STEPS))
        steps = max(steps, self._steps_in_flight(setting))
        epochs = max(epochs, math.ceil(least_steps / steps))
        if self._work.source.is_remote and self._steps_in_flight(setting):
            lengths = steps, 1, max(epochs, _REMOTE_PROBE_EPOCHS)  # whose reads end in bursts
            return self._run(runner, title, setting, lengths, 0)

        def best_epoch(seconds: Array) -> float:
            return float(seconds.reshape(epochs, -1).mean(axis=1).min())

        return self._run(runner, title, setting, (steps, 1, epochs), 0, best_epoch)

    def trial(self, runner: Runner, title: str, setting: Setting, least_steps: int) -> Performance:
        warm_epochs = 1 + STOCK[setting.builder].settling_epochs
        steps = max(plan.FEWEST_STEPS, in_flight := self._steps_in_flight(setting))
        if self._work.source.is_remote:  # or what was read during the warm-up would flatter it
            least_steps = max(least_steps, _ROUNDS_OF_READS * in_flight)
        lengths = steps, warm_epochs, math.ceil(least_steps / steps)
        return self._run(runner, title, setting, lengths, self.step_s)

    def stages(self, runner: Runner) -> Stages:
        source = self._work.source
        samples = max(_SAMPLES_FOR_STAGES, block_samples(source) * source.needs_streaming)
        steps = math.ceil(samples / (self.gpus * self._work.batch_size))
        timing = WorkloadStages(self._sized_for(runner, steps)[1], self.gpus * steps)
        (costs,) = runner.run("Timing each stage", timing, self.server).outcomes
        code = "feedbench's own code for the recipe, on one thread"
        if self._framework and not STOCK[self._spec.name].borrows_decoder:
            code += f". {self._spec.name} has other operators, whose costs will differ"
        return Stages(costs, code)

    def code(self, setting: Setting) -> str:
        code = snippet.for_pipeline(setting, self.gpus, self._made_by)
        if setting.depth and not setting.parallel:
            code += (
                "\n# It has no workers: take each batch while the step before it runs on the GPU."
            )
        return code

    def cache_bytes(self, setting: Setting) -> int:
        return self._variants[setting.cache].cache_bytes

    def _ample_requests(self, runner: Runner) -> int | None:
        """Returns the requests to begin with, from reading alone, if they are to be searched."""
        work, gpus, how = self._work, self.gpus, self._usual
        if not work.source.is_remote or not how.requests or self._spec.settings.get("requests"):
            return None
        counts = [gpus << shift for shift in range(MOST_IN_FLIGHT.bit_length())]
        steps = streams.steps_in_flight(work, how._replace(requests=2), gpus)
        reading = ReadingJob(
            self._sized_for(runner, max(steps, plan.FEWEST_STEPS))[1],
            {bool(how.shuffle_buffer): [each for each in counts if each <= MOST_IN_FLIGHT]},
            seconds_within(runner.deadline - monotonic()),
            enough_per_s=streams.TO_SPARE * gpus * work.batch_size / (self.step_s or 1e-9),
        )
        (storage,) = runner.run("Timing the storage alone", reading, self.server).outcomes
        self.notes.append(of_storage(storage))
        return streams.ample_requests(storage, gpus, reading.enough_per_s)

    def _steps_in_flight(self, setting: Setting) -> int:
        """Returns the fewest steps in an epoch that gives each request a whole read of its own."""
        variant = self._variants[setting.cache]
        if variant.cache_bytes and not variant.budget_mb:  # it reads only during the warm-up
            return 0
        how = streams.streaming(self._work, setting.keywords)
        return streams.steps_in_flight(self._work, how, self.gpus)

    def _settings(self, cache: int) -> Iterator[Setting]:
        variant = self._variants[cache]
        kind = STOCK[variant.builder].settings
        fixed = {name: value for name, value in self._spec.settings.items() if value is not None}
        usual = vars(kind(**fixed).resolved(self._work, self.gpus))
        knob, least = ("workers", 0) if "workers" in usual else ("threads", 1)
        counts = parallel_counts(least, cores_per_replica(self.gpus), usual[knob])
        prefetches = PREFETCHES if usual["prefetch"] else (0, *PREFETCHES)
        if variant.budget_mb:
            fixed["budget_mb"] = variant.budget_mb
        if knob not in fixed and not usual[knob]:  # a DataLoader that the loop reads ahead
            yield Setting(cache, 0, False, 1, 1, variant.builder, fixed)
        for count in [fixed[knob]] if knob in fixed else counts:
            ahead = [fixed["prefetch"]] if "prefetch" in fixed else prefetches
            for prefetch in ahead if count else [0]:
                keywords = {knob: count} | ({"prefetch": prefetch} if count else {}) | fixed
                depth = kind(**keywords).resolved(self._work, self.gpus).depth
                yield Setting(cache, count, False, prefetch, depth, variant.builder, keywords)

    def _run(
        self,
        runner: Runner,
        title: str,
        setting: Setting | None,
        lengths: tuple[int, int, int],
        step_s: float,
        weigh: Weigh = np.mean,
    ) -> Performance:
        """Runs a setting on a part of the source, and scales its memory to the whole.

        `lengths` are the steps of an epoch, the epochs of warm-up and those that are timed.
        """
        steps, warm_epochs, timed_epochs = lengths
        part, stored = self._sized_for(runner, steps)
        share = len(part) / len(self._work)
        variant = self._variants[setting.cache] if setting else Variant("")
        setup = Setup(
            _spec_on_a_share(setting, share) if setting else None,
            self._framework,
            hands_over=False,
            uses_session=bool(setting and STOCK[variant.builder].uses_session),
            workload=stored,
            device=replace(self.device, step_ms=1000 * step_s),
            world=self.gpus,
            steps_per_epoch=steps,
            timed_epochs=warm_epochs - 1 + timed_epochs,
            cold=variant.cold,
        )
        work = PipelineJob(setup, steps * warm_epochs)
        found = self._timed(runner, title, work, step_s, weigh)
        beside = found.memory_bytes - share * variant.memory_bytes
        beside += work.processes * (_held_bytes(self._work) - _held_bytes(part))
        if setting:
            how = streams.streaming(self._work, setting.keywords)
            in_all, in_part = (streams.held_bytes(w, how, self.gpus) for w in (self._work, part))
            beside += in_all - in_part
        whole = max(beside, self._floor_bytes) + variant.memory_bytes
        return replace(found, memory_bytes=round(whole))

    def _sized_for(self, runner: Runner, steps: int) -> tuple[Workload, Path]:
        if steps not in self._sized:
            part = self._request.screen.sized(self._work, steps * self.gpus * self._work.batch_size)
            self._sized[steps] = part, runner.store(part, f"epoch-{steps}")
        return self._sized[steps]


def _spec_on_a_share(setting: Setting, share: float) -> PipelineSpec:
    """Returns a setting whose cache holds the same part of a trial's samples as of them all."""
    keywords = dict(setting.keywords)
    if "budget_mb" in keywords:
        keywords["budget_mb"] *= share
    return PipelineSpec(setting.label, setting.builder, keywords)


def _held_bytes(work: Workload) -> int:
    array = getattr(work.source, "array", None)
    return array.nbytes if isinstance(array, np.ndarray) else 0
