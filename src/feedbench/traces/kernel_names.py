"""What a kernel's name tells of its work."""

import re

from feedbench.timing.activity import Kind

# Patterns are in lower case and begin with a literal, which is many times faster on long names.
_COMMUNICATION = tuple(re.compile(f"{word}(?<![a-z]{word})") for word in ("nccl", "rccl", "msccl"))
_DECODING = ("dali::", "n4dali", "nvjpeg", "nvimgcodec", "nvtiff", "rocjpeg")

# The first that matches. cuFFT's and cuBLAS's kernels serve more than convolutions, so a bare
# "fft" or "gemm" names nothing.
_ALGORITHMS = {
    "Winograd": ("winograd", "miopensp3asmconv", "miopengcnasmwino"),
    "FFT": (
        *("fft[12]d_(r2c|c2r)", r"dse::\w*fft", "pointwise_mult_and_sum_complex"),
        "miopenconvfft",
    ),
    "implicit GEMM": (
        *("implicit_?gemm", "implicit_convolve", "igemm_(fwd|bwd|wrw)", r"conv_(fwd|bwd)\w*_xdl"),
        *(r"xmma\w*(fprop|[dw]grad)", r"cutlass\w*(fprop|[dw]grad)", r"_[sh]\d*cudnn_\w*\dx\d"),
    ),
    "explicit GEMM": ("explicit_convolve", "im([23]d)?2col", "col2im"),
    "depthwise": ("depthwise",),
    "direct": (
        r"conv\w*_direct",
        "direct_?conv",
        "naive_conv",
        "miopenconv(uni|1x1)",
        "gcnasmconv",
    ),
}
_PATTERNS = [(name, re.compile(form)) for name, forms in _ALGORITHMS.items() for form in forms]


def kind(kernel: str) -> Kind:
    kernel = kernel.lower()
    if any(form.search(kernel) for form in _COMMUNICATION):
        return Kind.COMMUNICATION
    return Kind.DECODING if any(word in kernel for word in _DECODING) else Kind.COMPUTE


def convolution_algorithm(kernel: str) -> str | None:
    """As cuDNN, CUTLASS and MIOpen name their kernels."""
    kernel = kernel.lower()
    return next((name for name, form in _PATTERNS if form.search(kernel)), None)
