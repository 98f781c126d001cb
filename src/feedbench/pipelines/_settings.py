"""What a pipeline declares beside its builder: its settings and its traits."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, Self, TypeVar

from feedbench.errors import require_count
from feedbench.frameworks import Requirement
from feedbench.machine.cores import cores_per_replica
from feedbench.names import BORROWED_DECODER
from feedbench.pipelines._streaming.settings import Streaming
from feedbench.workloads import recipe
from feedbench.workloads.workload import Workload

Builder = TypeVar("Builder", bound=Callable[..., Any])


def count(minimum: int, *, kw_only: bool = False) -> Any:
    """Returns a field for a whole-number setting. None leaves the choice to `Settings.defaults`."""
    return field(default=None, kw_only=kw_only, metadata={"minimum": minimum})


@dataclass(frozen=True)
class Settings:
    """The base of each pipeline's own settings, which are the fields of a subclass."""

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            if value is not None and "minimum" in setting.metadata:
                require_count(setting.name, value, setting.metadata["minimum"])

    def defaults(self, work: Workload, world: int) -> dict[str, Any]:
        return {}

    def misfit(self, work: Workload) -> str | None:
        """Returns why these settings do not apply to a workload, or None if they do."""
        return None

    def resolved(self, work: Workload, world: int) -> Self:
        """Returns these settings, with a default for each one that was not given."""
        given = {name: value for name, value in vars(self).items() if value is not None}
        return type(self)(**self.defaults(work, world) | given)

    @property
    def depth(self) -> int:
        """Returns the most batches that the pipeline holds ready. The settings must be resolved."""
        return int(vars(self).get("prefetch", 0))


@dataclass(frozen=True)
class StreamSettings(Settings):
    """The settings of a pipeline that can stream shards and read ahead, as `Streaming` has them."""

    shuffle_buffer: Any = count(minimum=0, kw_only=True)
    requests: Any = count(minimum=1, kw_only=True)

    def misfit(self, work: Workload) -> str | None:
        return Streaming(self.shuffle_buffer, self.requests).misfit(work.source)

    def resolved(self, work: Workload, world: int) -> Self:
        streaming = Streaming(self.shuffle_buffer, self.requests).resolved(work)
        return replace(super().resolved(work, world), **streaming._asdict())


@dataclass(frozen=True)
class ThreadSettings(StreamSettings):
    """The settings of a pipeline whose threads work ahead of the loop, as most do."""

    threads: Any = count(minimum=1)
    prefetch: Any = count(minimum=1)

    def defaults(self, work: Workload, world: int) -> dict[str, Any]:
        # An array's batch is one gather, which a second thread cannot share.
        threads = 1 if work.source.is_gathered else cores_per_replica(world)
        return {"threads": threads, "prefetch": 2}


@dataclass
class Stock:
    """The settings and traits of a pipeline that comes with feedbench. It decorates the builder."""

    settings: type[Settings]
    requirement: Requirement
    reader: str | None = None  # its own decoder, which hands unusual files to the reference's
    borrows_decoder: bool = False  # whether a framework's loader runs `fast`'s code for a sample
    needs_images: bool = False  # if so, it takes only recipes that decode an image
    cache: Literal["memory", "disk", "mapped"] | None = None  # a mapped one is shared by a host
    adds_cache_to: str | None = None  # the pipeline that it is without its cache
    settling_epochs: int = 0  # how many epochs are slower after the one that fills its cache
    uses_session: bool = False  # whether it returns a GraphInput
    has_gpu_operators: bool = False
    uses_servers: bool = False  # if so, it runs only when it is named, and cannot be tuned
    builder: Callable[..., Any] = field(init=False)

    def __call__(self, builder: Builder) -> Builder:
        self.builder = builder
        DECLARED[builder.__name__] = self
        return builder

    def misfit(self, work: Workload) -> str | None:
        """Returns why the pipeline does not apply to a workload, or None if it does."""
        if self.needs_images and not recipe.find(recipe.DecodeImage, work.recipe.operations):
            return (
                f"it does not apply to {work.name}, since it has only the image workloads' "
                "transforms. Use dataloader, or a workload such as resnet50."
            )
        return None

    def decoder_note(self, work: Workload) -> str | None:
        """Returns BORROWED_DECODER if that holds on this workload, or else None."""
        decodes = work.source.kind in ("image", "clip")
        return BORROWED_DECODER if self.borrows_decoder and decodes else None


DECLARED: dict[str, Stock] = {}
