"""The choices and defaults that the command's help lists, without importing what they name."""

import ast
from pathlib import Path


def _registered_pipelines() -> tuple[str, ...]:
    """Returns the builders that feedbench.pipelines exports. Importing it would load NumPy."""
    module = ast.parse((Path(__file__).with_name("pipelines") / "__init__.py").read_bytes())
    exported = (node.asname for node in ast.walk(module) if isinstance(node, ast.alias))
    return tuple(name for name in exported if name and name.islower())


PIPELINES = _registered_pipelines()
# A row's note, which results store. Reports look for these very words to mark the row.
BORROWED_DECODER = "it runs feedbench's own decoder and transforms, not those of a usual script"
# Each format's module. A later format is asked first whether a file is its own.
FORMATS = {
    "class-folders": "feedbench.data.readers.image_folder",
    "image-folder": "feedbench.data.readers.image_folder",
    "audio-folder": "feedbench.data.readers.image_folder",
    "file-table": "feedbench.data.readers.file_table",
    "idx": "feedbench.data.readers.idx",
    "pixel-csv": "feedbench.data.readers.pixel_csv",
    "npy": "feedbench.data.readers.npy",
    "hdf5": "feedbench.data.readers.hdf5",
    "tfrecord": "feedbench.data.readers.tfrecord",
    "webdataset": "feedbench.data.readers.webdataset",
    "parquet": "feedbench.data.readers.parquet",
    "arrow": "feedbench.data.readers.arrow",
    "jsonl": "feedbench.data.readers.jsonl",
    "class-files": "feedbench.data.readers.class_files",
    "text-table": "feedbench.data.readers.text_table",
    "text-lines": "feedbench.data.readers.text_lines",
    "corpus": "feedbench.data.readers.corpus",
    "torch-rnn": "feedbench.data.readers.torch_rnn",
    "tokens": "feedbench.data.readers.tokens",
    "deepspeech": "feedbench.data.readers.deepspeech",
    "common-voice": "feedbench.data.readers.common_voice",
    "librispeech": "feedbench.data.readers.librispeech",
}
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
