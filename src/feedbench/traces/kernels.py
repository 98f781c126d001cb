"""Works out where a GPU's time went, and what a kernel does, going by its name."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, fields

import numpy as np

from feedbench.timing.timeline import Array
from feedbench.traces.activity import Activity, WorkKind, shares
from feedbench.traces.spool import LOWEST

# A kernel's own name ends where its template's arguments begin, which name its helpers and types.
_OWN_NAME = re.compile(r"(?:std::enable_if<.*?>::type )?((?:<unnamed>|\(anon.*?\)|[^<(]+)*).*")
_CAMELS_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
# Each begins a word of the kernel's own name, when that is in snake case.
_COMMUNICATION_WORDS = (
    *("nccl", "rccl", "msccl", "one_?ccl", "nvshmem", "rocshmem", "deep_ep::", "hybrid_ep::"),
    *("(?<!block_)(?<!warp_)all_?reduce", "all_?gather", "reduce_?scatter", "all_?to_?all"),
    *("symmetric_memory::", "multimem", "(put|wait)_signal", "(barrier_kernel|kernel_barrier)"),
    "on_stream_kernel",  # NVSHMEM's collectives
    "cross_device_reduce",  # vLLM and SGLang
    "k?userbuffers",  # Transformer Engine
    "multi_gpu_barrier",  # XLA
)
_COMMUNICATION = re.compile(f"(?<![a-z])({'|'.join(_COMMUNICATION_WORDS)})")
# A product may be fused with a collective. Inductor and XLA name a kernel after its neighbours.
_FUSED = re.compile(r"(?<![a-z])(gemm|matmul)|^triton_[a-z]{3}_fused|^(loop|input)_\w*fusion")
_DECODING = ("dali::", "n4dali", "nvjpeg", "nvimgcodec", "nvtiff", "rocjpeg")


@dataclass(frozen=True)
class Breakdown:
    """A Breakdown splits a span of a GPU's time by what it did, and its idle time by cause.

    The five after `span_us` are disjoint and add up to it. The last four add up to `idle_us`.
    """

    span_us: float
    compute_us: float
    copy_us: float
    decoding_us: float
    communication_us: float
    idle_us: float
    loader_us: float
    launch_us: float
    sync_us: float
    other_us: float


def by_step(activity: Activity) -> list[Breakdown]:
    """Breaks down each step, from the end of the last one's GPU work to the end of its own."""
    return between(activity, activity.edges)


def total(breakdowns: Iterable[Breakdown]) -> Breakdown:
    parts = list(breakdowns)
    # Rounding to the nanoseconds that they were made from drops the error of adding floats.
    sums = (sum((getattr(part, each.name) for part in parts), 0.0) for each in fields(Breakdown))
    return Breakdown(*(round(each, 3) for each in sums))


def between(activity: Activity, edges: Array) -> list[Breakdown]:
    """Breaks down the time from each of the rising `edges` to the next."""
    host = activity.host
    layers = shares([*activity.running.values(), host.loader, host.sync, host.launch], edges)
    compute, communication, decoding, copy, loader, sync, launch = layers
    left = np.diff(edges) - layers.sum(axis=0)
    idle = loader + sync + launch + left
    columns = (np.diff(edges), compute, copy, decoding, communication, idle, loader, launch, sync)
    return [Breakdown(*row) for row in (np.column_stack([*columns, left]) / 1000).tolist()]


def input_wait_us(activity: Activity) -> float:
    """Returns the time in the loader while the GPU was idle, decoding or copying."""
    model = (activity.running[kind] for kind in (WorkKind.COMPUTE, WorkKind.COMMUNICATION))
    return float(shares([*model, activity.host.loader], activity.edges[[0, -1]])[-1, 0] / 1000)


def first_wait_us(activity: Activity) -> float:
    """Returns the time in the loader before the GPU's first work, which is in no step's span."""
    return float(shares([activity.host.loader], np.array([LOWEST, activity.edges[0]]))[0, 0] / 1000)


def kind_of(kernel: str) -> WorkKind:
    """Returns the kind of work that a kernel does, going by its name."""
    own = _CAMELS_HUMP.sub("_", _OWN_NAME.findall(kernel)[0]).lower()
    if _COMMUNICATION.search(own) and not _FUSED.search(own):
        return WorkKind.COMMUNICATION
    kernel = kernel.lower()
    return WorkKind.DECODING if any(word in kernel for word in _DECODING) else WorkKind.COMPUTE
