"""Is your GPU waiting for data, why, and which input pipeline ends the wait?

A *workload* is data, a recipe for each sample, a model and a batch size. A *pipeline* is one
framework's way of delivering a workload's batches. `compare` proves pipelines equivalent and times
them; `measure` times any iterable; `cache_growth` follows their caches from epoch to epoch;
`tune` finds the cheapest setting that keeps a GPU fed. `DataLoader` is PyTorch's, made faster.

The public API is the names below and those in `feedbench.pipelines`. Importing loads no framework.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from feedbench import pipelines as pipelines
    from feedbench.cache.cached import cached as cached
    from feedbench.cache.inspection import Inspection as Inspection
    from feedbench.cache.inspection import inspect_cache as inspect_cache
    from feedbench.commands.cache.run import cache_growth as cache_growth
    from feedbench.commands.compare.result import Result as Result
    from feedbench.commands.compare.run import compare as compare
    from feedbench.commands.profile.run import profile as profile
    from feedbench.commands.tune.result import Tuning as Tuning
    from feedbench.commands.tune.run import tune as tune
    from feedbench.devices.measure import Measurement as Measurement
    from feedbench.devices.measure import measure as measure
    from feedbench.errors import FeedbenchError as FeedbenchError
    from feedbench.loader.dataloader import DataLoader as DataLoader
    from feedbench.workloads.catalog import workload as workload
    from feedbench.workloads.defining import define_workload as define_workload
    from feedbench.workloads.workload import Workload as Workload

# Each is imported on first use, so that the command's help need not wait for NumPy.
_MODULES = {
    "FeedbenchError": "errors",
    "Inspection": "cache.inspection",
    "Measurement": "devices.measure",
    "Result": "commands.compare.result",
    "Tuning": "commands.tune.result",
    "Workload": "workloads.workload",
    "cache_growth": "commands.cache.run",
    "cached": "cache.cached",
    "compare": "commands.compare.run",
    "define_workload": "workloads.defining",
    "inspect_cache": "cache.inspection",
    "measure": "devices.measure",
    "profile": "commands.profile.run",
    "tune": "commands.tune.run",
    "workload": "workloads.catalog",
}

if not TYPE_CHECKING:  # or a type checker would accept any name
    __all__ = sorted([*_MODULES, "pipelines"])

    def __getattr__(name: str) -> object:
        if name == "pipelines":
            return importlib.import_module("feedbench.pipelines")
        if name == "DataLoader":  # which is not in __all__, since it needs PyTorch
            importlib.import_module("feedbench.frameworks").TORCH.require("feedbench.DataLoader")
            return importlib.import_module("feedbench.loader.dataloader").DataLoader
        if name not in _MODULES:
            raise AttributeError(f"module 'feedbench' has no attribute '{name}'")
        return getattr(importlib.import_module(f"feedbench.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
