"""Is your GPU waiting for data, why, and which input pipeline ends the wait?

A *workload* is data, a recipe for each sample, a model and a batch size. A *pipeline* is one
framework's way of delivering a workload's batches. `compare` proves pipelines equivalent and times
them; `measure` times any iterable; `cache_growth` follows their caches from epoch to epoch.

The public API is the names below and those in `feedbench.pipelines`. Importing loads no framework.
"""

from feedbench import pipelines
from feedbench.analysis.metrics import Measurement
from feedbench.cache.inspection import Inspection, inspect_cache
from feedbench.cache.protect import cached
from feedbench.errors import FeedbenchError
from feedbench.report.result import Result
from feedbench.runner.comparison import compare
from feedbench.runner.growth import cache_growth
from feedbench.runner.measure import measure
from feedbench.workloads.catalog import workload
from feedbench.workloads.workload import Workload

__all__ = [
    "FeedbenchError",
    "Inspection",
    "Measurement",
    "Result",
    "Workload",
    "cache_growth",
    "cached",
    "compare",
    "inspect_cache",
    "measure",
    "pipelines",
    "workload",
]
