"""The choices and defaults that the command's help lists, without importing what they name."""

import ast
from pathlib import Path


def _registered_pipelines() -> tuple[str, ...]:
    """Returns the builders that feedbench.pipelines exports. Importing it would load NumPy."""
    module = ast.parse((Path(__file__).with_name("pipelines") / "__init__.py").read_bytes())
    exported = (node.asname for node in ast.walk(module) if isinstance(node, ast.alias))
    return tuple(name for name in exported if name and name.islower())


PIPELINES = _registered_pipelines()
FORMATS = (
    *("class-folders", "image-folder", "idx", "pixel-csv", "npy", "hdf5", "tfrecord", "webdataset"),
    *("class-files", "text-table", "corpus", "torch-rnn"),
    *("deepspeech", "common-voice", "librispeech"),
)
DEVICES = ("cuda", "cpu", "emulated")
SCENARIOS = (
    "healthy",
    "after-repeat",
    "cut-short",
    "augment-before",
    "shuffle-before",
    "stale",
    "locked",
    "sorted-memory",
)

DEFAULT_REPEATS = 3
DEFAULT_BUDGET_S = 150
DEFAULT_TIMEOUT_S = 60
DEFAULT_CACHE_EPOCHS = 4

DEFAULT_MAX_IDLE = 0.05  # half of what counts as input-bound, and clear of a busy host's jitter
