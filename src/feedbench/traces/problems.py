"""Why a file gave no timeline."""

from pathlib import Path

from feedbench.errors import FeedbenchError

WHAT_IS_READ = (
    "Name the .json or .json.gz file from torch.profiler's export_chrome_trace, the .xplane.pb "
    "file from TensorFlow's profiler, or a folder that holds them."
)


class NoGpuEvents(FeedbenchError):
    """The trace is sound, but nothing in it ran on a GPU."""


class NotATrace(FeedbenchError):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{path} is not a profiler trace: {cause}. {WHAT_IS_READ}")


def damaged(path: Path, cause: str) -> FeedbenchError:
    return FeedbenchError(
        f"{path} is truncated or damaged: {cause}. Copy it again, or record it again and let the "
        "profiler finish writing before the job ends."
    )
