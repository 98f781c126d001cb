"""NVML's answers for a host with some GPUs, which no framework can really use.

`python tests/nvml_stand_in.py GPUS ARGUMENT...` runs feedbench on such a host.
"""

import os
import sys
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import pynvml


def unsupported(*_):
    raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)


@contextmanager
def host_with(gpus, driver="590.1", cuda=13010):
    """GPUs 0 and 1 are peers, and the driver does not report clock limits."""
    answers = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlSystemGetDriverVersion": lambda: driver,
        "nvmlSystemGetCudaDriverVersion": lambda: cuda,
        "nvmlDeviceGetCount": lambda: gpus,
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetName": lambda gpu: f"card {gpu}",
        "nvmlDeviceGetUUID": lambda gpu: f"GPU-{gpu}abc",
        "nvmlDeviceGetMemoryInfo": lambda gpu: SimpleNamespace(total=8 << 30),
        "nvmlDeviceGetClockInfo": lambda gpu, clock: 1000 + clock,
        "nvmlDeviceGetMaxClockInfo": unsupported,
        "nvmlDeviceGetP2PStatus": lambda a, b, index: int(index) + (0 if a + b == 1 else 5),
    }
    # By names that a real driver does not know, so that it hides any real GPU.
    visible = {"CUDA_VISIBLE_DEVICES": ",".join(f"GPU-{gpu}abc" for gpu in range(gpus))}
    with mock.patch.multiple(pynvml, **answers), mock.patch.dict(os.environ, visible):
        yield


if __name__ == "__main__":
    from feedbench.__main__ import main

    with host_with(int(sys.argv.pop(1))):
        main()
