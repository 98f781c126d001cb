"""Trains in PyTorch: a process for each replica, joined by torch.distributed."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from typing import Any

import torch

from feedbench.devices.peers import Peers, host_and_port
from feedbench.machine import loopback
from feedbench.machine.cores import replicas_on_this_host, usable_cores
from feedbench.models.in_torch import Replica
from feedbench.models.layers import Model
from feedbench.traces.recording import LOADER_MARK


def start(kind: str, rank: int, world: int, meeting: Path | Peers) -> str:
    """Joins this process to the others, through a file or torchrun's store. Names its device."""
    here = replicas_on_this_host(world)
    torch.set_num_threads(max(1, usable_cores() // here))
    torch.set_flush_denormal(True)  # as TensorFlow does; denormals slow a CPU step several times
    device = "cpu"
    if kind == "cuda":
        device = f"cuda:{meeting.local_rank if isinstance(meeting, Peers) else rank}"
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
        torch.set_float32_matmul_precision("high")  # TF32, which TensorFlow uses by default
    if world > 1:
        torch.distributed.init_process_group(
            "nccl" if kind == "cuda" else "gloo",
            store=_store(meeting, world),
            rank=rank,
            world_size=world,
            device_id=torch.device(device) if kind == "cuda" else None,
        )
    return device


def _store(meeting: Path | Peers, world: int) -> Any:
    if isinstance(meeting, Path) or meeting.on_one_host:
        loopback.hold_collectives()
    if isinstance(meeting, Path):  # which opens no port
        return torch.distributed.FileStore(str(meeting), world)
    host, port = host_and_port(meeting.addresses[0])
    return torch.distributed.PrefixStore(meeting.job, torch.distributed.TCPStore(host, port))


def barrier() -> None:
    if torch.distributed.is_initialized():
        torch.distributed.barrier()


def largest(value: float) -> float:
    """Returns the largest of the replicas' values. They must be on the CPU."""
    shared = torch.tensor(value, dtype=torch.float64)
    torch.distributed.all_reduce(shared, torch.distributed.ReduceOp.MAX)
    return float(shared)


def in_place(batch: Mapping[str, Any], device: str) -> dict[str, Any]:
    moved = {key: torch.as_tensor(batch[key]).to(device) for key in ("x", "y")}
    # CTC reads the lengths on the host.
    lengths = {key: torch.as_tensor(batch[key]) for key in ("x_len", "y_len") if key in batch}
    return {"id": batch["id"], **moved, **lengths}


def trainer(model: Model, device: str = "cpu", *, dropout: bool = True) -> Callable[..., float]:
    """Returns a function that trains on a list of one batch, waits, and gives the loss."""
    replica = Replica(model, device, dropout=dropout)
    return lambda batches, alone=False: float(replica.step(in_place(batches[0], device), alone))


class SideStream:
    """Copies from pinned memory beside the compute stream, so a copy can overlap a step."""

    def __init__(self, device: str) -> None:
        self._device, self._stream = device, torch.cuda.Stream(device)
        self._compute = torch.cuda.default_stream(device)

    def copied(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """Copies a batch to the device and waits for it. Ids and lengths stay on the host."""
        moved = {key: torch.as_tensor(batch[key]) for key in batch if key != "id"}
        if on_host := [key for key in ("x", "y") if not moved[key].is_cuda]:
            with torch.cuda.stream(self._stream):
                for key in on_host:
                    moved[key] = moved[key].pin_memory().to(self._device, non_blocking=True)
                    # Or the next copy could be given this memory while the step still reads it.
                    moved[key].record_stream(self._compute)
            self._stream.synchronize()
        return {"id": batch["id"], **moved}

    def copied_ahead(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """Does what `copied` does, from a thread that runs beside the step."""
        # As in PyTorch's own pinning thread, or pinning would take every core from the loader.
        # The setting belongs to the thread.
        if torch.get_num_threads() > 1:
            torch.set_num_threads(1)
        torch.cuda.set_device(self._device)  # a new thread starts on GPU 0
        return self.copied(batch)


class CudaEvents:
    """Times a GPU by two events on the compute stream: after the batch's copy and the update.

    Gaps between kernels inside a step count as busy.
    """

    idle_method = "events"

    def __init__(self, replica: Replica, copies: SideStream, in_flight: int) -> None:
        self._replica, self._copies, self._in_flight = replica, copies, in_flight
        self._events: list[tuple[Any, Any]] = []
        self._origin = self._anchor()

    def submit(self, batches: list[Any], ready: list[float]) -> None:
        batch = self._copies.copied(batches[0])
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


class TorchProfiler:
    @contextmanager
    def recording(self, folder: Path) -> Iterator[None]:
        with torch.profiler.profile(activities=torch.profiler.supported_activities()) as profile:
            yield
        profile.export_chrome_trace(str(folder / "trace.json"))

    def step(self, number: int) -> Any:
        return torch.profiler.record_function(f"ProfilerStep#{number}")

    def loader(self) -> Any:
        return torch.profiler.record_function(LOADER_MARK)
