"""The choices and defaults that the command's help lists, in a module that imports nothing."""

PIPELINES = (
    "feed_dict",
    "queue",
    "datasets",
    "datasets_memory",
    "datasets_disk",
    "dataloader",
    "dali",
    "datasets_service",
    "fast",
    "fast_cached",
)
WORKLOADS = (
    *("fcn5", "alexnet", "overfeat", "vgg-a", "googlenet", "resnet50"),
    *("textcnn", "char-rnn", "speech"),
)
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
