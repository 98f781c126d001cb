"""Names the algorithm of a convolution from the kernels that it ran."""

import re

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


def algorithm_of(kernel: str) -> str | None:
    """Returns the algorithm in a kernel's name, as cuDNN, CUTLASS and MIOpen write it, or None."""
    kernel = kernel.lower()
    return next((name for name, form in _PATTERNS if form.search(kernel)), None)
