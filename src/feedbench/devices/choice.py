"""Which device a run uses, settled before anything is started."""

from dataclasses import dataclass

from feedbench.errors import FeedbenchError, plural, require_count, unknown_name
from feedbench.names import DEVICES
from feedbench.workloads.catalog import default_step_ms
from feedbench.workloads.workload import Workload


@dataclass(frozen=True)
class DeviceSpec:
    kind: str
    step_ms: float | None = None  # emulated only
    step_origin: str | None = None
    in_flight: int = 1


def choose(
    work: Workload,
    kind: str | None,
    step: tuple[float, str] | None,
    in_flight: int,
    wanted: int,
    found: int,
) -> DeviceSpec:
    """`wanted` replicas are to run on a machine where `found` GPUs are visible."""
    require_count("The number of steps in flight", in_flight)
    if kind is None:
        kind = "cuda" if found and step is None and work.has_model else "emulated"
    if kind not in DEVICES:
        raise unknown_name("device", str(kind), DEVICES)
    if kind == "emulated":
        return DeviceSpec(kind, *(step or default_step_ms(work)), in_flight)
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
    if kind == "cuda" and found < wanted:
        fewer = f"Use --gpus {found}, or" if found else "Check the driver with nvidia-smi, or use"
        raise FeedbenchError(
            f"This run needs {plural(wanted, 'GPU')} and this machine shows {found}. {fewer} "
            f"--device emulated to see whether the host could feed {wanted}."
        )
    return DeviceSpec(kind, in_flight=in_flight)
