"""Which device a run uses, settled before anything is started."""

from dataclasses import dataclass

from feedbench.errors import FeedbenchError, plural, require_count, require_duration, unknown_name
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
    work: Workload, kind: str | None, step_ms: float | None, in_flight: int, wanted: int, found: int
) -> DeviceSpec:
    """`wanted` replicas are to run on a machine where `found` GPUs are visible."""
    require_count("The number of steps in flight", in_flight)
    if kind is None:
        kind = "cuda" if found and step_ms is None else "emulated"
    if kind not in DEVICES:
        raise unknown_name("device", str(kind), DEVICES)
    if kind == "emulated":
        if step_ms is None:
            return DeviceSpec(kind, *default_step_ms(work), in_flight)
        require_duration("The step time", step_ms, allow_zero=True)
        return DeviceSpec(kind, float(step_ms), "set by the user", in_flight)
    if step_ms is not None:
        raise FeedbenchError(
            f"A step time is for the emulated device; on {kind} the real model sets it. "
            "Drop --step-ms, or use --device emulated."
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
