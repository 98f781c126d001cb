"""Real training in PyTorch: a process for each replica, joined by torch.distributed."""

import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from time import monotonic
from typing import Any

import torch

from feedbench.errors import FeedbenchError
from feedbench.machine.cores import usable_cores
from feedbench.models.in_torch import Replica
from feedbench.models.layers import Model


def start(kind: str, rank: int, world: int, rendezvous: Path) -> str:
    """Joins this process to the others, and names its device."""
    torch.set_num_threads(max(1, usable_cores() // world))
    torch.set_flush_denormal(True)  # as TensorFlow does; denormals slow a CPU step several times
    device = f"cuda:{rank}" if kind == "cuda" else "cpu"
    if kind == "cuda":
        if torch.cuda.device_count() < world:
            raise FeedbenchError(
                f"PyTorch {torch.__version__} sees {torch.cuda.device_count()} GPUs and needs "
                f"{world}. Install a CUDA build of PyTorch that suits this driver."
            )
        torch.cuda.set_device(rank)
        torch.backends.cudnn.benchmark = True
    if world > 1:
        # A file store opens no port, and the peers' own sockets are held to loopback.
        loopback = "lo0" if sys.platform == "darwin" else "lo"
        os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
        torch.distributed.init_process_group(
            "nccl" if kind == "cuda" else "gloo",
            store=torch.distributed.FileStore(str(rendezvous), world),
            rank=rank,
            world_size=world,
            device_id=torch.device(device) if kind == "cuda" else None,
        )
    return device


def barrier() -> None:
    if torch.distributed.is_initialized():
        torch.distributed.barrier()


def in_place(batch: Mapping[str, Any], device: str) -> dict[str, Any]:
    moved = {key: torch.as_tensor(batch[key]).to(device, non_blocking=True) for key in ("x", "y")}
    # CTC reads the lengths on the host.
    lengths = {key: torch.as_tensor(batch[key]) for key in ("x_len", "y_len") if key in batch}
    return {"id": batch["id"], **moved, **lengths}


def cpu_trainer(model: Model, *, dropout: bool = True) -> Callable[[list[Any]], float]:
    replica = Replica(model, "cpu", dropout=dropout)
    return lambda batches: float(replica.step(in_place(batches[0], "cpu")))


class CudaEvents:
    """Busy between two events on the compute stream: after the batch's copy, and after the update.

    Gaps between kernels inside a step count as busy.
    """

    idle_method = "events"

    def __init__(self, model: Model, device: str, in_flight: int) -> None:
        self._replica, self._device, self._in_flight = Replica(model, device), device, in_flight
        self._events: list[tuple[Any, Any]] = []
        self._origin = self._anchor()

    def submit(self, batches: list[Any], ready: list[float]) -> None:
        batch = in_place(batches[0], self._device)
        started = _event()
        self._replica.step(batch)
        self._events.append((started, _event()))

    def wait(self) -> None:
        if len(self._events) >= self._in_flight:
            self._events[-self._in_flight][1].synchronize()

    def finish(self) -> tuple[list[list[float]], list[float]]:
        # The GPU's clock drifts against the host's, so both ends of the run are anchored.
        (first, first_s), (last, last_s) = self._origin, self._anchor()
        seconds_per_ms = (last_s - first_s) / first.elapsed_time(last)

        def on_host_clock(event: Any) -> float:
            return float(first_s + first.elapsed_time(event) * seconds_per_ms)

        return (
            [[on_host_clock(started)] for started, _ in self._events],
            [on_host_clock(finished) for _, finished in self._events],
        )

    def _anchor(self) -> tuple[Any, float]:
        torch.cuda.synchronize()
        event = _event()
        event.synchronize()
        return event, monotonic()


def _event() -> Any:
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event
