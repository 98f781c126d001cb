"""Writes WebDataset shards of small JPEGs that all differ, and counts the reads of them."""

import io
from dataclasses import dataclass, replace
from multiprocessing import Value

import webdataset
from small import textured

from feedbench.data.storage.file import File

READS, BYTES_READ = Value("q"), Value("q")  # which forked workers share


def jpeg(number):
    textured(number, 40 + number % 7, 36).save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def write_tars(folder, count, in_a_shard):
    """The classes are sorted, as a converter of class folders leaves them."""
    with webdataset.ShardWriter(f"{folder}/train-%03d.tar", in_a_shard, verbose=0) as writer:
        for number in range(count):
            writer.write(
                {"__key__": f"{number:05}", "jpg": jpeg(number), "cls": 5 * number // count}
            )
    return folder


@dataclass(frozen=True)
class CountedFile(File):
    is_remote = True

    def read(self, offset, size):
        with READS.get_lock():
            READS.value += 1
            BYTES_READ.value += size
        return super().read(offset, size)


def counted(work):
    """The workload of records, as if they were remote. The counts begin again."""
    READS.value = BYTES_READ.value = 0
    shards = [CountedFile(each.location, each.size) for each in work.source.shards]
    return replace(work, source=replace(work.source, shards=shards))
