"""What a kernel's name tells of its work."""

import re

from feedbench.analysis.activity import Kind

_COMMUNICATION = re.compile(r"(?<![a-z])(nccl|rccl|msccl)", re.I)
_DECODING = re.compile(r"\bdali::|N4dali\d|nvjpeg|nvimgcodec|nvtiff|rocjpeg", re.I)

# The first that matches. cuFFT's and cuBLAS's kernels serve more than convolutions, so a bare
# "fft" or "gemm" names nothing.
_ALGORITHMS = {
    "Winograd": r"winograd|miopenSp3AsmConv|miopenGcnAsmWino",
    "FFT": r"fft[12]d_(r2c|c2r)|DSE::\w*fft|pointwise_mult_and_sum_complex|MIOpenConvFFT",
    "implicit GEMM": (
        r"implicit_?gemm|implicit_convolve|(?<![a-z])igemm_(fwd|bwd|wrw)|conv\w*_xdl"
        r"|(xmma|cutlass)\w*(fprop|dgrad|wgrad)|(?<![a-z])[sh]\d*cudnn_\w*\d+x\d+"
    ),
    "explicit GEMM": r"explicit_convolve|im2col|col2im|Im[23]d2Col",
    "depthwise": r"depthwise",
    "direct": r"conv\w*_direct|direct_?conv|naive_conv|MIOpenConv(Uni|1x1)|gcnAsmConv|MIOpenCvBwd",
}
_ALGORITHM_PATTERNS = {name: re.compile(text, re.I) for name, text in _ALGORITHMS.items()}


def kind(kernel: str) -> Kind:
    if _COMMUNICATION.search(kernel):
        return Kind.COMMUNICATION
    return Kind.DECODING if _DECODING.search(kernel) else Kind.COMPUTE


def convolution_algorithm(kernel: str) -> str | None:
    """As cuDNN, CUTLASS and MIOpen name their kernels."""
    return next((name for name, form in _ALGORITHM_PATTERNS.items() if form.search(kernel)), None)
