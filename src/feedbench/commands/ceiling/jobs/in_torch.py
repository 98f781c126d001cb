"""Runs a model's step, and each of its layers alone, in PyTorch."""

import importlib.util
import os
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

import torch
import torch._dynamo  # which the optimiser would import, and so be slow to build

from feedbench import pipelines
from feedbench.commands.ceiling.jobs.model_step import LayerCall, tensors_in
from feedbench.commands.ceiling.rows import CeilingRow
from feedbench.data.source import Array
from feedbench.devices import with_torch
from feedbench.jobs.job import Unsupported
from feedbench.models import sites
from feedbench.models.in_torch import Leaf, Replica
from feedbench.models.layers import Conv, Model
from feedbench.workloads.workload import Workload


class TorchStep:
    input_pipeline = "dataloader:workers=0"
    profiler = with_torch.TorchProfiler()

    def __init__(self, row: CeilingRow, folder: Path) -> None:
        self._device = with_torch.start(row.device_kind, 0, 1, folder)
        self._on_gpu, self._compiled = row.on_gpu, row.compiled
        if self._on_gpu:
            torch.backends.cudnn.benchmark = bool(row.autotune)
            if row.precision == "float32":
                torch.set_float32_matmul_precision("highest")
                torch.backends.cudnn.allow_tf32 = False
            if row.precision == "bfloat16" and torch.cuda.get_device_capability() < (8, 0):
                raise Unsupported("this GPU has no bfloat16. Use --precision float16")
            torch.zeros(1, device=self._device)  # opens the context, which is no part of a build
        if row.compiled:
            _require_compiler(on_gpu=self._on_gpu)
            # Or an earlier row's kernels would hide the cost of compiling.
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder / "inductor")

    def build(self, model: Model) -> None:
        self._replica = Replica(model, self._device)
        if self._compiled:
            self._replica.network.compile()
        self._finish()

    def place(self, batch: dict[str, Array]) -> None:
        self._batch = with_torch.in_place(batch, self._device)
        self._finish()

    def trace(self) -> None:
        pass

    def step(self) -> float:
        self._loss = self._replica.step(self._batch)
        self._finish()
        return float(self._loss)

    def forward(self) -> float:
        return float(self._replica.loss(self._batch).detach())

    def ran_on(self) -> tuple[str, str | None]:
        places = {each.device for each in (self._loss, *self._replica.network.parameters())}
        kind = " and ".join(sorted({place.type for place in places}))
        return kind, torch.cuda.get_device_name(self._loss.device) if kind == "cuda" else None

    def gpu_bytes(self) -> tuple[int, int]:
        now, most = torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        return now, most

    def late_state_bytes(self) -> int:
        state = tensors_in(list(self._replica.optimizer.state.values()), torch.is_tensor)
        return sum(each.nbytes for each in state)

    def layer_calls(self) -> Iterator[LayerCall]:
        calls: list[tuple[Any, ...]] = []
        names = {module: name for name, module in self._replica.network.named_modules()}
        hooks = [
            module.register_forward_pre_hook(lambda *call: calls.append(call), with_kwargs=True)
            for module in _layers(self._replica.network)
        ]
        self.forward()
        for hook in hooks:
            hook.remove()
        for module, arguments, keywords in calls:
            given = tensors_in(arguments, torch.is_tensor)
            if isinstance(module, Leaf):
                title, is_convolution = (
                    sites.title(module.site),
                    isinstance(module.site.layer, Conv),
                )
            else:
                is_convolution = isinstance(module, torch.nn.modules.conv._ConvNd)
                name = f"{type(module).__name__} {names[module]}".strip()
                title = f"{name} on {sites.shape_text(given[0].shape[1:])}" if given else name
            key = (title, *((each.shape, each.requires_grad) for each in given))
            alone = partial(self._alone, module, arguments, keywords)
            yield LayerCall(title, key, alone, is_convolution)

    def first_input_s(self, work: Workload) -> float:
        loader = pipelines.dataloader(work, world=1, workers=0)
        began = monotonic()
        with_torch.in_place(next(iter(loader)), self._device)
        self._finish()
        return monotonic() - began

    def _alone(
        self, module: Any, arguments: Any, keywords: Any, backward: bool
    ) -> Callable[[], object]:
        inputs = [
            each.detach().requires_grad_(each.requires_grad) if torch.is_tensor(each) else each
            for each in arguments
        ]
        wanted = tensors_in([inputs, list(module.parameters())], _needs_gradient)
        seeds: list[Any] = []

        def run() -> object:
            first = inputs[0].clone() if getattr(module, "inplace", False) else inputs[0]
            with self._replica.precision():
                outputs = tensors_in(module(first, *inputs[1:], **keywords), _needs_gradient)
            gradients = ()
            if backward and outputs and wanted:
                seeds[:] = seeds or map(torch.ones_like, outputs)
                gradients = torch.autograd.grad(outputs, wanted, seeds, allow_unused=True)
            self._finish()
            return outputs, gradients

        return run

    def _finish(self) -> None:
        if self._on_gpu:
            torch.cuda.synchronize()


def _needs_gradient(value: Any) -> bool:
    return bool(torch.is_tensor(value) and value.requires_grad)


def _layers(module: Any) -> Iterator[Any]:
    children = list(module.children())
    if not children or isinstance(module, Leaf | torch.nn.MultiheadAttention):
        yield module
    else:
        for child in children:
            yield from _layers(child)


def _require_compiler(*, on_gpu: bool) -> None:
    if on_gpu and not importlib.util.find_spec("triton"):
        raise Unsupported("torch.compile needs Triton on a GPU. Install it: pip install triton")
    named = [os.environ["CXX"]] if "CXX" in os.environ else ["g++", "clang++"]
    if not on_gpu and not any(map(shutil.which, named)):
        raise Unsupported(
            f"torch.compile needs a C++ compiler, and there is no {named[0]}. Install one, or name "
            "it in CXX"
        )
