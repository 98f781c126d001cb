"""Decides which OpenCL device each row runs on, and which rows cannot run on one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from feedbench.commands.ceiling.rows import CeilingRow
from feedbench.devices.opencl import OpenClDevice, listed
from feedbench.jobs import job
from feedbench.workloads.workload import Workload

_NO_DRIVER = (
    "no OpenCL driver shows a device. Install your GPU's: it comes with NVIDIA's driver and AMD's "
    "ROCm, and Intel's is intel-opencl-icd. For the CPU, install PoCL: apt install "
    "pocl-opencl-icd. Each needs libOpenCL.so too: install ocl-icd-libopencl1, or give its folder "
    "in OPENCL_PATH"
)


@dataclass(frozen=True)
class DevicesJob:
    """Returns the OpenCL devices. A driver can crash, so the parent loads none."""

    def run(self, context: job.Context) -> list[OpenClDevice]:
        return listed()


def obstacle(row: CeilingRow, work: Workload) -> str | None:
    """Returns why a row cannot run on any OpenCL device, or None."""
    if work.model.builders:
        return "OpenCL runs only the named models, since it builds them in tinygrad"
    if work.model.reads_sequences:
        return "tinygrad has no CTC loss, which this model trains on"
    if row.precision != "float32":
        return "OpenCL is timed only in float32. Add that to --precision"
    return None


def placed(row: CeilingRow, devices: Sequence[OpenClDevice]) -> CeilingRow:
    """Returns the row on its device, or raises Unsupported. A bare `opencl` prefers a GPU."""
    if not devices:
        raise job.Unsupported(_NO_DRIVER)
    if row.device == "opencl":
        order = ("gpu", "accelerator", "cpu")
        index = min(range(len(devices)), key=lambda each: order.index(devices[each].type))
    elif (index := row.device_index) >= len(devices):
        raise job.Unsupported(f"there is no such device. This machine has {roll(devices)}")
    device = devices[index]
    return replace(
        row, device=f"opencl:{index}", opencl_platform=device.platform, opencl_type=device.type
    )


def roll(devices: Sequence[OpenClDevice]) -> str:
    """Names every device, with the value of --device that picks it."""
    types = {"cpu": "the CPU", "gpu": "a GPU", "accelerator": "an accelerator"}
    return "; ".join(
        f"opencl:{index}, {types[device.type]} ({device.name}, through {device.platform})"
        for index, device in enumerate(devices)
    )
