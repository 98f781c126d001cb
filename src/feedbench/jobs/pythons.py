"""Chooses the Python in which each framework's jobs run, since their CUDA wheels often conflict."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from feedbench import frameworks, machine
from feedbench.errors import FeedbenchError
from feedbench.frameworks import Requirement

# What a job imports, by the name that pip knows it by.
_NEEDED = {
    "braceexpand": "braceexpand",
    "chardet": "chardet",
    "cloudpickle": "cloudpickle",
    "cykooz_resizer": "cykooz-resizer",
    "filelock": "filelock",
    "google_crc32c": "google-crc32c",
    "h5py": "h5py",
    "isal": "isal",
    "msgspec": "msgspec",
    "numpy": "numpy",
    "PIL": "pillow",
    "psutil": "psutil",
    "pyarrow": "pyarrow",
    "pynvml": "nvidia-ml-py",
    "simplejpeg": "simplejpeg",
    "soundfile": "soundfile",
    "xopen": "xopen",
} | ({"inotify_simple": "inotify-simple"} if sys.platform == "linux" else {})
_INSPECT_TIMEOUT_S = 120
_INSPECT = """
import importlib.metadata, importlib.util, json, platform, sys

def answers(question, names):
    for name in names.split(","):
        try:
            yield name, question(name)
        except ImportError:
            yield name, None

found = [name for name, spec in answers(importlib.util.find_spec, sys.argv[1]) if spec]
versions = dict(answers(importlib.metadata.version, sys.argv[2]), python=platform.python_version())
print(json.dumps([found, versions]))
"""


@dataclass(frozen=True)
class Python:
    """An interpreter for jobs, with the modules and versions that it was found to have."""

    executable: str | None = None  # None for the one that runs feedbench
    modules: frozenset[str] = frozenset()
    versions: Mapping[str, str | None] = field(default_factory=dict, compare=False)

    def lack(self, needed: Requirement) -> str | None:
        """Returns how to install a requirement, or None if this Python has it."""
        if self.executable is None:
            return None if needed.installed else needed.advice
        if self.modules.issuperset(needed.modules):
            return None
        if "tensorflow" in self.modules and "torch" in set(needed.modules) - self.modules:
            return (
                f"{needed.title} is not installed in {self.executable}. Install it there with a "
                "CPU build of PyTorch, since a CUDA build would overwrite TensorFlow's libraries."
            )
        return (
            f"{needed.title} is not installed in {self.executable}. Install it with: "
            f"{self.executable} -m pip install {needed.packages}"
        )


OWN = Python()


def chosen(given: Mapping[str, str | os.PathLike[str] | None]) -> dict[str | None, Python]:
    """Returns the Python for each framework, and under None that for work that needs neither."""
    pythons: dict[str | None, Python] = {None: OWN}
    for name, needed in frameworks.FOR_MODELS.items():
        path = given.get(name) or os.environ.get(f"FEEDBENCH_{name.upper()}_PYTHON")
        python = pythons[name] = _inspected(os.fspath(path), needed.title) if path else OWN
        if path and (advice := python.lack(needed)):
            raise FeedbenchError(advice)
    return pythons


def described(pythons: Mapping[str | None, Python]) -> dict[str | None, dict[str, object]]:
    """Returns the path and the versions of each Python but feedbench's own, for a result."""
    return {
        name: {"path": python.executable, "versions": dict(python.versions)}
        for name, python in pythons.items()
        if python.executable
    }


def _inspected(path: str, title: str) -> Python:
    def unusable(cause: str) -> FeedbenchError:
        return FeedbenchError(f"Cannot use {path} as {title}'s Python: {cause}")

    named = Path(path).expanduser()
    # Not resolved: a virtual environment's Python is a link, and is known by where that lies.
    if not (found := shutil.which(named / "bin" / "python" if named.is_dir() else named)):
        raise unusable("there is no such program. Name an environment, or its bin/python.")
    executable = str(Path(found).absolute())
    wanted = [*_NEEDED, *frameworks.TENSORFLOW.modules, *frameworks.DALI.modules]
    wanted += frameworks.TORCHVISION.modules
    command = [executable, "-c", _INSPECT, ",".join(wanted), ",".join(machine.PACKAGES)]
    try:
        ran = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_INSPECT_TIMEOUT_S
        )
        modules, versions = json.loads(ran.stdout.splitlines()[-1])
    except (OSError, subprocess.TimeoutExpired, ValueError, IndexError) as error:
        raise unusable("it does not run as Python. Name an environment's bin/python.") from error
    if missing := [package for module, package in _NEEDED.items() if module not in modules]:
        raise unusable(f"it lacks packages. Run: {executable} -m pip install {' '.join(missing)}")
    # Jobs travel as pickles, which an older Python or NumPy may not read.
    ours = _generation(".".join(map(str, sys.version_info[:2])), np.__version__)
    if (theirs := _generation(versions["python"], versions["numpy"])) != ours:
        raise unusable(f"it has {theirs}, and feedbench runs on {ours}. Make them the same.")
    return Python(executable, frozenset(modules), versions)


def _generation(python: str, numpy: str) -> str:
    return f"Python {'.'.join(python.split('.')[:2])} with NumPy {numpy.partition('.')[0]}"
