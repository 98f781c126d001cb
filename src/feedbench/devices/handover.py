"""Hands one framework's batches to the other's model through DLPack, which shares their memory."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from time import monotonic
from typing import Any

from feedbench.workloads.on_host import ALIGNMENT


def framework_of(value: object) -> str | None:
    packages = {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
    return next((name for name in ("tensorflow", "torch") if name in packages), None)


class Handover:
    """Converts batches to one framework's tensors, and keeps the time that each took."""

    def __init__(self, framework: str) -> None:
        self._framework = framework
        self._convert = _to_torch if framework == "torch" else _to_tensorflow
        self.seconds: list[float] = []  # for each batch

    def of_batch(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        began, own = monotonic(), (self._framework, None)
        handed = {
            key: value if key == "id" or framework_of(value) in own else self._convert(value)
            for key, value in batch.items()
        }
        self.seconds.append(monotonic() - began)
        return handed


@dataclass(frozen=True)
class HandedOver:
    """Iterates a pipeline's batches through a Handover.

    It is no generator, so that the pipeline starts its workers in the thread that calls `iter`.
    """

    pipeline: Iterable[Any]
    handover: Handover

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self.handover.of_batch, self.pipeline)


def _to_torch(tensor: Any) -> Any:
    import tensorflow as tf
    import torch

    return torch.from_dlpack(tf.experimental.dlpack.to_dlpack(tensor))


def _to_tensorflow(tensor: Any) -> Any:
    import tensorflow as tf
    import torch

    # TensorFlow keeps int32 in host memory even on a GPU, and sees no GPU in a trial with no model.
    if tensor.is_cuda and (tensor.dtype == torch.int32 or not tf.config.get_visible_devices("GPU")):
        tensor = tensor.cpu()
    # TensorFlow's kernels abort the process on a tensor that is not aligned.
    if not tensor.is_contiguous() or tensor.data_ptr() % ALIGNMENT:
        tensor = tensor.clone(memory_format=torch.contiguous_format)
    if tensor.is_cuda:  # a capsule says nothing of streams, and TensorFlow reads on its own
        torch.cuda.current_stream(tensor.device).synchronize()
    elif tensor.is_pinned():  # TensorFlow knows no DLPack type for pinned memory
        tensor = torch.from_numpy(tensor.numpy())
    return tf.experimental.dlpack.from_dlpack(torch.utils.dlpack.to_dlpack(tensor))
