"""What a request settles about the model: its framework, its compiler and its emulated step."""

import os
from dataclasses import replace

from feedbench.devices.choice import DeviceSpec
from feedbench.errors import FeedbenchError, require_duration
from feedbench.workloads.workload import Workload


def step(
    work: Workload,
    step_ms: float | None,
    ceiling: str | os.PathLike[str] | None,
    framework: str | None,
    *,
    xla: bool,
) -> tuple[float, str] | None:
    """The step time that the user asked for, and where it comes from."""
    if ceiling is not None and step_ms is not None:
        raise FeedbenchError("Give --step-ms or --step-from, not both.")
    if ceiling is not None:
        from feedbench.commands.ceiling.step_from import step_for

        return step_for(ceiling, work.name, work.model.input_shape, work.batch_size, framework, xla)
    if step_ms is None:
        return None
    require_duration("The step time", step_ms, allow_zero=True)
    return float(step_ms), "set by the user"


def framework(work: Workload, device: DeviceSpec, named: str | None) -> str | None:
    """The one whose model every pipeline must feed, if there is one."""
    built_in = work.model.frameworks
    if named and named not in built_in:
        raise FeedbenchError(
            f"{work.name} has no {named}_model. Give it one, or run it in {built_in[0]}."
        )
    only = built_in[0] if len(built_in) == 1 and device.kind != "emulated" else None
    return named or only


def with_xla(work: Workload, framework: str | None) -> Workload:
    if framework == "torch" or "tensorflow" not in work.model.frameworks:
        raise FeedbenchError(
            "XLA compiles TensorFlow's model, and this run has PyTorch's. Drop --xla."
        )
    if obstacle := work.model.xla_obstacle:
        raise FeedbenchError(f"{obstacle.rstrip('.')}. Drop --xla.")
    return replace(work, model=replace(work.model, xla=True))
