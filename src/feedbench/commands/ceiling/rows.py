"""The rows of a `ceiling` run. They are apart from its result, since jobs fill them in."""

from dataclasses import dataclass, field

from feedbench.frameworks import FOR_CEILING
from feedbench.traces.convolutions import Passes


@dataclass
class FirstStep:
    """The parts of the time from nothing built until the first step is over."""

    build_s: float
    compile_s: float  # what the first step took beyond a later one
    step_s: float
    input_s: float | None
    input_pipeline: str

    @property
    def total_s(self) -> float:
        return self.build_s + self.compile_s + self.step_s + (self.input_s or 0)


@dataclass
class Convolution(Passes):
    """How a GPU runs one convolution."""

    extra_memory_bytes: int  # beyond its inputs, weights and results


@dataclass
class Kernels:
    """The kernels of one step on an OpenCL device."""

    count: int
    ms: float | None  # by the device's clock if it has one, without the gaps between them
    cached: int  # how many distinct ones the first step did not have to compile


@dataclass
class LayerTime:
    layer: str
    count: int
    ms: float  # forward and backward, of all `count` together
    convolution: Convolution | None = None


@dataclass
class CeilingRow:
    """One model in one framework on one device. What was not measured is None."""

    workload: str
    input_shape: list[int | None]
    framework: str
    device: str  # cpu, cuda:N or opencl:N; or opencl, until its device is known
    batch_size: int
    precision: str
    layout: str | None = None
    compiled: bool = False
    autotune: bool | None = None

    status: str = "skipped"  # or ok, or failed
    reasons: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    device_name: str | None = None
    steps: int | None = None
    total_ms: float | None = None
    rounds_ms: list[float] = field(default_factory=list)
    forward_ms: float | None = None
    backward_ms: float | None = None
    samples_per_s: float | None = None
    extra_memory_bytes: int | None = None
    first_loss: float | None = None
    first_step: FirstStep | None = None
    layers: list[LayerTime] = field(default_factory=list)  # slowest first

    # These are only for OpenCL.
    opencl_platform: str | None = None
    opencl_type: str | None = None  # cpu, gpu or accelerator
    check_loss: float | None = None
    reference_loss: float | None = None
    kernels: Kernels | None = None

    @property
    def on_gpu(self) -> bool:
        return "cpu" not in (self.device, self.opencl_type)

    @property
    def on_cuda(self) -> bool:
        return self.device_kind == "cuda"

    @property
    def on_opencl(self) -> bool:
        return self.device_kind == "opencl"

    @property
    def step_ms(self) -> float:
        """The `total_ms` of a row that was measured."""
        assert self.total_ms is not None
        return self.total_ms

    @property
    def device_kind(self) -> str:
        return self.device.partition(":")[0]

    @property
    def device_index(self) -> int:
        return int(self.device.partition(":")[2])

    @property
    def framework_title(self) -> str:
        return FOR_CEILING[self.framework].title

    @property
    def compiler(self) -> str:
        return "XLA" if self.framework == "tensorflow" else "torch.compile"

    @property
    def switches(self) -> list[str]:
        """The names of the switches that differ from how `compare` runs the model."""
        usual_precision = "tf32" if self.on_cuda else "float32"
        chosen = (
            self.layout and self.layout.upper(),
            self.precision != usual_precision and self.precision,
            self.compiled and self.compiler,
            self.autotune is False and "no autotune",
        )
        return [each for each in chosen if each]

    @property
    def label(self) -> str:
        place = f"{self.workload} in {self.framework_title} on {self.device}"
        return ", ".join([place, f"batch {self.batch_size:,}", *self.switches])
