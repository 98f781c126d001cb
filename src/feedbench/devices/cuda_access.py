"""Finds out whether the frameworks can really train on the GPUs that NVML shows.

NVML answers under a driver that is too old, and whatever libraries are installed. So each framework
is asked to compute on a GPU, in a process of its own and in the Python that would run its jobs.
"""

import json
import os
import subprocess
import sys
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from feedbench.frameworks import FOR_MODELS
from feedbench.jobs.pythons import Python
from feedbench.jobs.runner import job_environment
from feedbench.units import plural

Gpus = Sequence[Mapping[str, Any]]  # as `machine.describe` gives them

_TIMEOUT_S = 300
_LONGEST_CAUSE = 200
_ASK = """
import importlib.metadata, json, os, re, sys
framework, gpu, answer = sys.argv[1], int(sys.argv[2]), {"gpus": 0}
try:
    if framework == "torch":
        import torch
        answer.update(has_cuda=torch.backends.cuda.is_built(), cuda=torch.version.cuda)
        torch.cuda.init()
        (torch.ones(1, device=f"cuda:{gpu}") + 1).item()
        answer["gpus"] = torch.cuda.device_count()
    else:
        import tensorflow as tf
        # Newer releases name their CUDA only in the wheels that they ask for.
        asked = [n for d in importlib.metadata.distributions(name=framework) for n in d.requires]
        major = re.search(r"nvidia-[a-z-]+-cu(\\d+)", " ".join(asked))
        answer.update(has_cuda=tf.test.is_built_with_cuda(), cuda=major and major[1])
        if found := tf.config.list_physical_devices("GPU"):
            tf.config.set_visible_devices(found[gpu], "GPU")
            tf.config.set_soft_device_placement(False)
            with tf.device("/GPU:0"):
                (tf.ones(1) + 1).numpy()
        answer["gpus"] = len(found)
except Exception as error:
    answer["error"] = str(error)
print(f"\\n{json.dumps(answer)}", flush=True)
os._exit(0)  # a framework takes a second to shut down
"""
# TensorFlow's CUDA wheels and PyTorch's own the same files, so they never share an environment.
_WAYS_ON = {
    "tensorflow": (
        "Install feedbench and 'tensorflow[and-cuda]' in an environment without PyTorch, and name "
        "it in FEEDBENCH_TENSORFLOW_PYTHON; `make run` does that."
    ),
    "torch": "Install a CUDA build of PyTorch, or name one in FEEDBENCH_TORCH_PYTHON.",
}


@dataclass(frozen=True)
class CudaAccess:
    obstacle: str | None = None  # why the run cannot be on cuda, and the way on
    without_cuda: Mapping[str | None, str] = field(default_factory=dict)  # the same, by framework


def for_run(
    gpus: Gpus,
    wanted: int,
    pythons: Mapping[str, Python],
    required: Collection[str],
    own_gpu: int = 0,
) -> CudaAccess:
    """Returns what keeps a run, or some of its frameworks, from `wanted` GPUs.

    `pythons` are those of the installed frameworks that the run could use. It needs `required`.
    """
    if not gpus:
        return CudaAccess("This machine shows no NVIDIA GPU; if it has one, check nvidia-smi.")
    if len(gpus) < wanted:
        return CudaAccess(
            f"This run needs {wanted} GPUs and this machine shows {len(gpus)}. Use --gpus "
            f"{len(gpus)} to train on {'it' if len(gpus) == 1 else 'them'}."
        )
    if not pythons:
        absent = FOR_MODELS["torch" if "torch" in required or not required else "tensorflow"]
        return CudaAccess(f"Nothing can train on the GPU: {absent.advice}.")
    found = obstacles(gpus, wanted, pythons, own_gpu)
    usable = [name for name in pythons if name not in found]
    if not (blocking := [why for name, why in found.items() if name in required or not usable]):
        return CudaAccess(
            None, {name: f"{why} Or use --device emulated." for name, why in found.items()}
        )
    others = [
        f"{FOR_MODELS[name].title} can use it already, with --device cuda and its own pipelines."
        for name in usable
    ]
    return CudaAccess(" ".join(blocking + others))


def obstacles(
    gpus: Gpus, wanted: int, pythons: Mapping[str, Python], own_gpu: int = 0
) -> dict[str, str]:
    """Returns the cause and the way on for each framework that cannot use `wanted` GPUs."""
    with ThreadPoolExecutor() as threads:
        answers = list(threads.map(lambda name: _asked(name, pythons[name], own_gpu), pythons))
    return {
        name: _obstacle(name, answer, gpus[0])
        for name, answer in zip(pythons, answers, strict=True)
        if answer["gpus"] < wanted
    }


def _asked(framework: str, python: Python, gpu: int) -> dict[str, Any]:
    environment = job_environment(hide_gpus=False)
    if not python.executable:
        environment["PYTHONPATH"] = os.pathsep.join(map(str, sys.path))
    command = [python.executable or sys.executable, "-Pc", _ASK, framework, str(gpu)]
    try:
        ran = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=environment,
            timeout=_TIMEOUT_S,
        )
        return dict(json.loads(ran.stdout.splitlines()[-1]))
    except subprocess.TimeoutExpired:
        return {"gpus": 0, "error": f"it had not started after {_TIMEOUT_S} s"}
    except (ValueError, IndexError):
        return {"gpus": 0, "error": "it crashed as it started"}


def _obstacle(framework: str, answer: Mapping[str, Any], gpu: Mapping[str, Any]) -> str:
    title, way_on = FOR_MODELS[framework].title, _WAYS_ON[framework]
    if usable := answer["gpus"]:
        return (
            f"{title} can use only {plural(usable, 'GPU')} of this machine's. Use --gpus {usable}."
        )
    built_for, supported = answer.get("cuda"), gpu["driver_cuda"]
    if answer.get("has_cuda") is False:
        cause = "it is built without CUDA"
    elif built_for and supported and _major(built_for) > _major(supported):
        cause = f"it needs CUDA {_major(built_for)}, and driver {gpu['driver']} has {supported}"
        way_on = f"Update the driver, or install a {title} that is built for it."
    elif error := answer.get("error"):
        cause = error.strip().partition("\n")[0][:_LONGEST_CAUSE].rstrip(".")
        way_on = f"Check nvidia-smi, and that this {title} is built for this GPU."
    else:
        cause = "it cannot load its CUDA libraries"
    return f"{title} cannot use the GPU: {cause}. {way_on}"


def _major(version: str) -> int:
    return int(version.partition(".")[0])
