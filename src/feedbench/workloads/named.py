"""Lists the named workloads, one entry each. The help reads it, so it imports nothing slow."""

from typing import Literal, NamedTuple


class StepTime(NamedTuple):
    """A StepTime is how long a GPU takes to train on one batch."""

    ms: float
    batch_size: int
    known_from: str | None = None  # "published for ...", or None if it is assumed

    def at(self, batch_size: int) -> tuple[float, str]:
        """Returns the milliseconds to emulate at this batch size, and where they come from."""
        ms = self.ms * batch_size / self.batch_size
        if self.known_from is None:
            return ms, "assumed: none is published, so give your own with --step-ms"
        if batch_size == self.batch_size:
            return ms, self.known_from
        scaled = f"scaled from {self.ms:g} ms at batch {self.batch_size:,}"
        return ms, f"assumed: {scaled}, {self.known_from}"


class NamedWorkload(NamedTuple):
    """A NamedWorkload is a model, its published step time, and the task that `catalog` sets it."""

    task: Literal["rows", "crops", "resized crops", "words", "characters", "speech"]
    model: str  # the function in `models.catalog` that describes it
    step_time: StepTime
    crop: int = 224  # the side of the images that the model takes
    length: int | None = None  # the default sequence length
    timed_length: int = 1  # the one that `step_time` is for

    def step_time_at(self, length: int | None) -> StepTime:
        if length is None or length == self.timed_length:
            return self.step_time
        return StepTime(self.step_time.ms * length / self.timed_length, self.step_time.batch_size)


_DLBENCH = "published for a GTX 1080 in dlbench"
_CONVNETS = "published for a Titan X in convnet-benchmarks"
_MLPERF = "published for an H100 in MLPerf Storage"
_TEXTCNN = "reported for a TITAN X by a user of cnn-text-classification-tf"

# Where no workload is named, the first that suits the data is chosen.
WORKLOADS = {
    "fcn5": NamedWorkload("rows", "fcn5", StepTime(15.3, 1024, _DLBENCH)),
    "alexnet": NamedWorkload("crops", "alexnet", StepTime(81, 128, _CONVNETS)),
    "overfeat": NamedWorkload("crops", "overfeat", StepTime(268, 128, _CONVNETS), crop=231),
    "vgg-a": NamedWorkload("crops", "vgg_a", StepTime(529, 64, _CONVNETS)),
    "googlenet": NamedWorkload("crops", "googlenet", StepTime(470, 128, _CONVNETS)),
    "resnet50": NamedWorkload("resized crops", "resnet50", StepTime(224, 400, _MLPERF)),
    "textcnn": NamedWorkload(
        "words", "textcnn", StepTime(500, 64, _TEXTCNN), length=56, timed_length=5600
    ),
    "char-rnn": NamedWorkload(
        "characters", "char_rnn", StepTime(10, 50), length=50, timed_length=50
    ),
    "speech": NamedWorkload("speech", "speech", StepTime(20, 32)),
}
