"""Real training in PyTorch: a process for each replica, joined by torch.distributed."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from feedbench.devices.peers import Peers, host_and_port
from feedbench.machine import loopback
from feedbench.machine.cores import replicas_on_this_host, usable_cores
from feedbench.models.in_torch import Replica
from feedbench.models.layers import Model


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
    """Over all the replicas, which must be on the CPU."""
    shared = torch.tensor(value, dtype=torch.float64)
    torch.distributed.all_reduce(shared, torch.distributed.ReduceOp.MAX)
    return float(shared)


def in_place(batch: Mapping[str, Any], device: str) -> dict[str, Any]:
    moved = {key: torch.as_tensor(batch[key]).to(device) for key in ("x", "y")}
    # CTC reads the lengths on the host.
    lengths = {key: torch.as_tensor(batch[key]) for key in ("x_len", "y_len") if key in batch}
    return {"id": batch["id"], **moved, **lengths}


def trainer(model: Model, device: str = "cpu", *, dropout: bool = True) -> Callable[..., float]:
    """Takes a list of one batch, and returns when the step is over."""
    replica = Replica(model, device, dropout=dropout)
    return lambda batches, alone=False: float(replica.step(in_place(batches[0], device), alone))
