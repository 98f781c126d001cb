"""Settles which device a run uses, before anything is started."""

from dataclasses import dataclass

from feedbench.errors import FeedbenchError, require_count, unknown_name
from feedbench.names import DEVICES
from feedbench.workloads.workload import Workload


@dataclass(frozen=True)
class DeviceSpec:
    kind: str
    step_ms: float | None = None  # emulated only
    step_origin: str | None = None
    in_flight: int = 1
    fallback: str | None = None  # why it is emulated though nobody asked for that, and the way on


def preferred(
    work: Workload, kind: str | None, step: tuple[float, str] | None, in_flight: int
) -> DeviceSpec:
    """Returns the device that the options ask for, without asking whether the machine has it."""
    require_count("The number of steps in flight", in_flight)
    if kind is None:
        kind = "cuda" if step is None and work.has_model else "emulated"
    if kind not in DEVICES:
        raise unknown_name("device", str(kind), DEVICES)
    if kind == "emulated":
        return DeviceSpec(kind, *(step or work.step_time.at(work.batch_size)), in_flight)
    if not work.has_model:
        raise FeedbenchError(
            f"{work.name} has no model to train on {kind}. Give it a torch_model or a "
            "tensorflow_model, or use --device emulated."
        )
    if step is not None:
        raise FeedbenchError(
            f"A step time is for the emulated device; on {kind} the real model sets it. "
            "Drop --step-ms or --step-from, or use --device emulated."
        )
    if kind == "cpu" and in_flight > 1:
        raise FeedbenchError("On cpu a step runs in the loop's own thread. Drop --in-flight.")
    return DeviceSpec(kind, in_flight=in_flight)


def without_cuda(work: Workload, kind: str | None, in_flight: int, obstacle: str) -> DeviceSpec:
    """Returns emulated GPUs in place of real ones, or raises `obstacle` if the user named cuda."""
    if kind is not None:
        raise FeedbenchError(
            f"{obstacle} To see whether this host could feed the GPUs, use --device emulated."
        )
    return DeviceSpec("emulated", *work.step_time.at(work.batch_size), in_flight, obstacle)
