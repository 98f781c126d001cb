"""Names the algorithm of a convolution from the kernels that it ran."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass

from feedbench.traces.activity import Activity, WorkKind

KernelTimes = list[tuple[str, int]]  # each launch's kernel and nanoseconds, in order of time

# The first that matches. cuFFT's and cuBLAS's kernels serve more than convolutions, so a bare
# "fft" or "gemm" names nothing.
_ALGORITHMS = {
    "Winograd": ("winograd", "miopensp3asmconv", "miopengcnasmwino"),
    "FFT": (
        *("fft[12]d_(r2c|c2r)", r"dse::\w*fft", "pointwise_mult_and_sum_complex"),
        "miopenconvfft",
    ),
    "depthwise": ("depthwise",),
    "implicit GEMM": (
        *("implicit_?gemm", "(implicit|precomputed)_convolve", "igemm_(fwd|bwd|wrw)"),
        *(r"conv_(fwd|bwd)\w*_xdl", r"(xmma|cutlass|first_layer)\w*(fprop|[dw]grad)"),
        *(r"_[shi]\d*cudnn_\w*\dx\d", "(convolve|precomputed)_common_engine"),
        r"[dw]grad(2d)?_(alg\d|\w*engine)",
    ),
    "explicit GEMM": ("explicit_convolve", "im([23]d)?2col", "col2im"),
    "direct": (
        *(r"(conv|[dw]grad)\w*_direct", "direct_?conv", "naive_conv"),
        *("miopenconv(uni|1x1)", "gcnasmconv"),
    ),
}
_PATTERNS = [(name, re.compile(form)) for name, forms in _ALGORITHMS.items() for form in forms]
_PRODUCT = re.compile(r"gem[mv]|nvjet")
# Algorithms that leave their products to cuBLAS, between transforms of their own.
_WITH_PRODUCTS = ("FFT", "Winograd", "explicit GEMM")
# The last is in TensorFlow's own, such as SwapDimension1And2InTensor3UsingTiles.
_LAYOUT = re.compile(r"n(chw|hwc)to(folded)?n(chw|hwc)|transpose|tensortransform|intensor3")


@dataclass
class Passes:
    """Passes are the algorithms of one convolution, which are None where no name is known."""

    forward: str | None
    backward: str | None  # two are joined by " + " if its two gradients differ
    layout_fraction: float  # of its kernels' time, spent converting between NCHW and NHWC
    kernels: list[str]  # the costliest first


def algorithm_of(kernel: str) -> str | None:
    """Returns the algorithm in a kernel's name, as cuDNN, CUTLASS and MIOpen write it, or None."""
    kernel = kernel.lower()
    return next((name for name, form in _PATTERNS if form.search(kernel)), None)


def kernels_by_step(activity: Activity) -> defaultdict[int | None, KernelTimes]:
    """Returns the computing kernels that each marked step launched."""
    launched, is_marked = defaultdict(list), activity.steps != (None,)
    work = (row for block in activity.work.blocks() for row in block.T.tolist())
    for start, end, name, step in sorted(work, key=lambda row: row[0]):
        if activity.kinds[name] == WorkKind.COMPUTE:
            launched[step if is_marked else None].append((activity.names[name], end - start))
    return launched


def passes(forward: KernelTimes, both_ways: KernelTimes) -> Passes:
    """Describes a convolution by the kernels of its forward pass alone, and of both its passes."""
    times, backward = Counter[str](), list(both_ways)
    for name, ns in both_ways:
        times[name] += ns
    for name, _ in forward:
        if twin := next((each for each in backward if each[0] == name), None):
            backward.remove(twin)
    layout = sum(ns for name, ns in times.items() if _is_layout(name))
    return Passes(
        _algorithms(forward),
        _algorithms(backward),
        layout / (times.total() or 1),
        [name for name, _ in times.most_common()],
    )


def _is_layout(kernel: str) -> bool:
    return not algorithm_of(kernel) and bool(_LAYOUT.search(kernel.lower()))


def _algorithms(kernels: KernelTimes) -> str | None:
    named = {algorithm_of(name) for name, _ in kernels}
    if not named.intersection(_WITH_PRODUCTS) and any(
        _PRODUCT.search(name.lower()) and not algorithm_of(name) for name, _ in kernels
    ):
        named.add("plain GEMM")  # a 1x1 convolution is a product of matrices as it stands
    return " + ".join(sorted(filter(None, named))) or None
