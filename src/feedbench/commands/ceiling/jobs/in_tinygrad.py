"""Runs a model's step, and each of its layers alone, on an OpenCL device through tinygrad."""

import sqlite3
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from pickle import UnpicklingError
from time import monotonic
from typing import Any

import numpy as np
from tinygrad import Context, Device, GlobalCounters
from tinygrad.helpers import CACHEDB

from feedbench import pipelines
from feedbench.commands.ceiling.jobs.model_step import LayerCall, calls_of_sites
from feedbench.commands.ceiling.jobs.reference import CHECKED_STEPS
from feedbench.commands.ceiling.rows import Kernels
from feedbench.data.source import Array
from feedbench.devices.opencl import OpenClDevice
from feedbench.errors import FeedbenchError
from feedbench.jobs.job import Heartbeat
from feedbench.models.in_tinygrad import Replica, captured, placed
from feedbench.models.layers import Model
from feedbench.workloads.workload import Workload

_SHORTEST_S = 1e-7  # of any real kernel. A driver with no clock, as Mesa's may be, reports 1 ns.


class TinygradStep:
    input_pipeline = "fast"

    def __init__(self, described: OpenClDevice, heartbeat: Heartbeat) -> None:
        self._described, self._heartbeat, self._device = described, heartbeat, Device.default
        self._steps = self._loaded = self._compiled = 0
        compiler = self._device.cl_compiler
        compiler.compile = partial(self._compile, compiler.compile)
        compiler.compile_cached = partial(self._load, compiler.compile_cached)

    def build(self, model: Model) -> None:
        self._replica = Replica(model)
        self._device.synchronize()

    def place(self, batch: dict[str, Array]) -> None:
        self._batch = _in_place(batch)
        self._device.synchronize()

    def trace(self) -> None:
        self._step = captured(lambda: self._replica.step(self._batch))
        self._forward = captured(lambda: self._replica.loss(self._batch))
        self._loaded = self._compiled = 0

    def step(self) -> float:
        if self._steps == CHECKED_STEPS:
            self._replica.set_dropout(True)
        self._steps += 1
        self._loss = self._step()
        return float(self._loss.item())  # which waits for the whole queue

    def forward(self) -> float:
        return float(self._forward().item())

    def ran_on(self) -> tuple[str, str | None]:
        places = {each.device for each in (self._loss, *self._replica.weights)}
        kind = " and ".join(sorted("opencl" if each == "CL" else each for each in places))
        return kind, f"{self._device.device_name.strip()}, through {self._described.platform}"

    def gpu_bytes(self) -> tuple[int, int]:
        held = GlobalCounters.mem_used_per_device["CL"]  # a captured step keeps all its buffers
        return held, held

    def late_state_bytes(self) -> int:
        return 0

    def kernels(self) -> Kernels:
        """Counts and times the step's kernels, and lists them in the log."""
        cached, times_s = self._loaded - self._compiled, []
        for _ in range(2):
            self._heartbeat.beat()
            GlobalCounters.reset()
            with Context(DEBUG=2):  # which reads each kernel's time from the device
                self.step()
            times_s.append(GlobalCounters.time_sum_s)
        count, ran_s = GlobalCounters.kernel_count, min(times_s)
        return Kernels(count, 1000 * ran_s if ran_s > count * _SHORTEST_S else None, cached)

    def layer_calls(self) -> Iterable[LayerCall]:
        through = partial(self._replica.through, x=self._batch["x"])
        return calls_of_sites(through, self._replica.apply, self._alone)

    def first_input_s(self, work: Workload) -> float:
        loader = pipelines.fast(work, world=1)
        began = monotonic()
        _in_place(next(iter(loader)))
        self._device.synchronize()
        return monotonic() - began

    def _alone(
        self, apply: Any, x: Any, weights: Sequence[Any], wants_input: bool, backward: bool
    ) -> Callable[[], None]:
        # Working out the real input would compile every earlier layer once more.
        x = x if x is self._batch["x"] else _noise(x.shape)
        wanted = [*weights, *[x] * wants_input] if backward else []
        seed = _noise(apply(x, weights).shape)

        @captured
        def results() -> list[Any]:
            y = apply(x, weights)
            return [each.contiguous() for each in (y, *y.gradient(*wanted, gradient=seed))]

        def run() -> None:
            results()
            self._device.synchronize()

        return run

    def _load(self, load_kernel: Callable[[str], bytes], source: str) -> bytes:
        self._loaded += 1
        self._heartbeat.beat()
        try:
            return load_kernel(source)
        except (sqlite3.DatabaseError, UnpicklingError) as error:
            raise FeedbenchError(
                f"the cache of kernels is unusable: {error}. Delete {Path(CACHEDB).parent}"
            ) from error

    def _compile(self, compile_kernel: Callable[[str], bytes], source: str) -> bytes:
        self._compiled += 1
        self._heartbeat.tell(f"compiling kernel {self._loaded}")
        return compile_kernel(source)


def _in_place(batch: dict[str, Array]) -> dict[str, Any]:
    return {"x": placed(batch["x"]), "y": placed(batch["y"].astype(np.int32))}


def _noise(shape: tuple[int, ...]) -> Any:
    return placed(np.random.default_rng(0).standard_normal(shape, np.float32))
