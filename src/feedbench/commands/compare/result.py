"""A Result is one run of `compare` or `cache`. Its attributes are the keys of its JSON file."""

from dataclasses import dataclass, field
from typing import Any

from feedbench.report import masking
from feedbench.report.finding import Finding
from feedbench.report.result import BaseResult

SYNTHETIC = "synthetic"
CANNOT_WIN = "cannot win: "  # how a note on that starts


@dataclass
class Reading:
    """The speed of reading from object storage with so many requests, and decoding nothing."""

    by_block: bool  # or else a request for each sample
    in_flight: int
    samples_per_s: float
    bytes_per_s: float
    cores_busy: float


@dataclass
class Storage:
    """What was measured of object storage by itself."""

    latency_ms: float  # of a request for one byte
    readings: list[Reading]


@dataclass
class Limit:
    """What holds back a row that reads from object storage."""

    kind: str  # latency, bandwidth, cpu or unclear
    evidence: str
    in_flight: int  # the requests of all its replicas
    reading_cores: float  # that reading takes at its rate
    requests: int | None = None  # the setting that would help


@dataclass
class Row:
    """One pipeline on one number of GPUs. What was not measured is None."""

    pipeline: str
    gpus: int
    framework: str | None
    status: str  # ok, different, failed or skipped
    reasons: list[str] = field(default_factory=list)  # why it is not ok
    notes: list[str] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    batch_size: int | None = None
    cached: bool | None = None
    prefetches: bool | None = None

    samples_per_s: float | None = None
    samples_per_s_stdev: float | None = None
    ceiling_share: float | None = None
    input_bound: bool | None = None
    scaling_efficiency: float | None = None
    idle_method: str | None = None
    idle_fraction: float | None = None
    input_wait_fraction: float | None = None
    replica_wait_fraction: float | None = None
    other_idle_fraction: float | None = None
    slowest_input_wait_fraction: float | None = None
    step_p50_ms: float | None = None
    step_p99_ms: float | None = None
    startup_s: float | None = None
    first_step_s: float | None = None
    warmup_s: float | None = None
    peak_memory_bytes: int | None = None
    cores_busy: float | None = None
    cache_bytes_by_epoch: list[int] = field(default_factory=list)
    repeats: list[dict[str, Any]] = field(default_factory=list)
    timeline: dict[str, Any] | None = None

    speedup: float | None = None
    scaling_loss: dict[str, float | None] | None = None
    replicas: list[dict[str, Any]] = field(default_factory=list)
    straggler: dict[str, Any] | None = None
    flat_out_samples_per_s: float | None = None
    most_gpus_fed: float | None = None
    handover_ms: float | None = None

    # Only a run on cuda has these.
    kernels: dict[str, Any] | None = None
    nvml: list[dict[str, Any]] = field(default_factory=list)

    check_loss: float | None = None
    reference_loss: float | None = None
    worst_sample_error: float | None = None
    mixing: float | None = None
    reference_decoded_files: int | None = None
    cache_fits_whole_source: bool | None = None
    calls_python_to: str | None = None
    disk_read_bytes: int | None = None
    disk_read_share: float | None = None
    limit: Limit | None = None

    # Only a cache run has these.
    cache: dict[str, Any] | None = None
    by_epoch: list[dict[str, Any]] = field(default_factory=list)
    curve: dict[str, list[Any]] = field(default_factory=dict)


@dataclass(kw_only=True, repr=False)
class Result(BaseResult):
    """The result of `feedbench.compare` or `feedbench.cache_growth`, with a Row for each line."""

    FINDING_KEYS = ("pipeline", "gpus")

    created: str
    workload: dict[str, Any]
    device: dict[str, Any]
    machine: dict[str, Any]
    run: dict[str, Any]
    epochs: list[dict[str, Any]]
    rows: list[Row]
    findings: list[Finding]
    warnings: list[str]
    conclusion: str
    command: str = "compare"  # or "cache"
    prediction: dict[str, Any] | None = None
    storage: Storage | None = None

    def __repr__(self) -> str:
        return f"<feedbench.Result of {len(self.rows)} rows: {masking.of_text(self.conclusion)}>"
