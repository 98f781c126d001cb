"""Lists the samples of tars in object storage, by hopping from one image's end to the next."""

import re
from collections.abc import Generator, Sequence

from feedbench.data import limits
from feedbench.data.records import tar_file
from feedbench.data.records.shard import Shard
from feedbench.data.records.tar_file import TarSample
from feedbench.data.storage import in_flight
from feedbench.data.storage.remote import NotInPlace, needs_download
from feedbench.units import size_text

_PACKED = re.compile(rb"\x1f\x8b\x08|BZh[1-9]1AY|\xfd7zXZ")


def start(shards: Sequence[Shard], count: int) -> list[TarSample]:
    """Returns the largest shard's first samples, or refuses shards that it could not index."""
    files, largest = [shard.plain for shard in shards], max(shards, key=lambda s: s.plain.size)
    others = f" with {len(files) - 1:,} other shards" if files[1:] else ""
    with in_flight.Pool() as pool:
        if any(pool.map(lambda file: _PACKED.match(file.read(0, 8)), files)):
            raise needs_download(
                f"{files[0]}{others}", files, "a compressed tar cannot be read in parts"
            )
    found = tar_file.samples(largest, lambda found: found > count)
    first = [sample for sample in found[:count] if isinstance(sample, TarSample)]
    if first and len(found) > count:
        each = max(part.offset + part.size for part in first[-1].fields.values()) / count
        in_all, in_one = (size := sum(f.size for f in files)) / each, largest.plain.size / each
        if in_all > limits.REMOTE_TAR_SAMPLES or in_one > limits.REMOTE_SHARD_SAMPLES:
            raise NotInPlace(
                f"{files[0]}{others} has about {in_all:,.0f} samples, and indexing takes a request "
                f"for each. The limits are {limits.REMOTE_TAR_SAMPLES:,} in all and "
                f"{limits.REMOTE_SHARD_SAMPLES:,} in a shard. Name fewer shards, as in "
                f"train-{{000..015}}.tar; or give --download to copy its {size_text(size)} once."
            )
    return first


def samples(shards: Sequence[Shard]) -> Generator[list[TarSample | str], None, None]:
    """Yields each shard's samples. Closing it, or a failure, stops the requests."""
    with in_flight.Pool() as pool:
        yield from pool.map(lambda shard: tar_file.samples(shard, lambda _: pool.is_over), shards)
