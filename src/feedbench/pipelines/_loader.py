"""What `fast` and `fast_cached` return."""

from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any

from feedbench import frameworks
from feedbench.cache.mapped_claim import MappedClaim
from feedbench.data.source import Array
from feedbench.errors import require_count
from feedbench.pipelines import _cached_plans, _host_batches
from feedbench.pipelines._schedule import Schedule
from feedbench.pipelines._thread_pool import in_threads
from feedbench.workloads.on_host import ALIGNMENT, aligned_bytes


class Loader:
    """Its threads last for one pass, so there is nothing to close."""

    def __init__(
        self,
        schedule: Schedule,
        threads: int,
        prefetch: int,
        framework: str | None,
        claim: MappedClaim | None = None,
    ) -> None:
        self._schedule, self._threads, self._prefetch = schedule, threads, prefetch
        self._tensor_of, self._claim = _converter(framework) if framework else None, claim
        self._buffers = _host_batches.buffers_for(prefetch)

    def __len__(self) -> int:
        return len(self._schedule)

    def set_epoch(self, epoch: int) -> None:
        """Makes the next pass begin with this epoch. Passes follow one another without it."""
        require_count("epoch", epoch, minimum=0)
        self._schedule.next_epoch = epoch

    def __iter__(self) -> Generator[dict[str, Any], None, None]:
        schedule, tensor_of = self._schedule, self._tensor_of
        if self._claim:
            plans = _cached_plans.plans(schedule, self._claim.cache(), self._buffers)
        else:
            plans = _host_batches.plans(schedule.work, schedule, self._buffers)
        with closing(in_threads(plans, self._threads, self._prefetch)) as batches:
            for batch in batches:
                yield {key: tensor_of(batch[key]) for key in batch} if tensor_of else batch


def _converter(framework: str) -> Callable[[Array], Any]:
    """To a tensor that shares the array's memory."""
    frameworks.FOR_MODELS[framework].require(f'A pipeline with framework="{framework}"')
    if framework == "torch":
        import torch

        return torch.from_numpy  # type: ignore[no-any-return]
    return _to_tensorflow


def _to_tensorflow(array: Array) -> Any:
    import tensorflow as tf

    return tf.experimental.dlpack.from_dlpack(_aligned(array).__dlpack__())


def _aligned(array: Array) -> Array:
    """x is already. TensorFlow's kernels abort the process on a tensor that is not."""
    if not array.ctypes.data % ALIGNMENT:
        return array
    moved = aligned_bytes(array.nbytes).view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved
