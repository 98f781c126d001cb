"""For each kind of source: what `external_source` gives DALI, and the graph from that to x."""

import io
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import numpy as np
from nvidia.dali import fn

from feedbench import home
from feedbench.data import audio, images
from feedbench.data.source import Array, ArraySource, ClipSource, FileSource
from feedbench.workloads import clips_on_host, on_dali, recipe
from feedbench.workloads.workload import Workload


class Inputs(Protocol):
    count: int

    def of(self, ids: Array, epoch: int) -> list[Any]: ...

    def x(self, inputs: Sequence[Any], *, on_gpu: bool) -> Any: ...


def for_source(work: Workload, threads: int) -> Inputs:
    if isinstance(work.source, ArraySource):
        return _Rows(work, work.source)
    if isinstance(work.source, ClipSource):
        return _Clips(work, work.source, threads)
    return _Images(work, work.source)


class _Rows:
    count = 1

    def __init__(self, work: Workload, source: ArraySource) -> None:
        self._work, self._array = work, source.array

    def of(self, ids: Array, epoch: int) -> list[Any]:
        return [self._array.take(ids, axis=0)]

    def x(self, inputs: Sequence[Any], *, on_gpu: bool) -> Any:
        rows = inputs[0].gpu() if on_gpu else inputs[0]
        return on_dali.on_rows(self._work.recipe.operations, rows, self._work.batch_size)


class _Images:
    count = 5

    def __init__(self, work: Workload, source: FileSource) -> None:
        self._work, self._paths = work, source.paths
        self._sizes = np.array([(each.height, each.width) for each in source.headers()])
        self._odd = source.needs_reference_decoder("dali")
        self._decoded_folder = home.new_scratch() if self._odd.any() else None

    def of(self, ids: Array, epoch: int) -> list[Any]:
        drawn = self._work.draws(ids, epoch)
        corners = on_dali.regions(self._work.recipe.operations, self._sizes[ids], drawn)
        return [[_as_bytes(self._path(row)) for row in ids], *corners]

    def x(self, inputs: Sequence[Any], *, on_gpu: bool) -> Any:
        return on_dali.on_files(self._work.recipe.operations, inputs[0], inputs[1:], on_gpu=on_gpu)

    def _path(self, row: int) -> str:
        if self._decoded_folder is None or not self._odd[row]:
            return self._paths[row]
        # DALI has no branch to a Python decoder, so it reads the reference's pixels from a file.
        decoded = self._decoded_folder / f"{row}.ppm"
        if not decoded.exists():
            images.decode(self._paths[row]).save(decoded)
        return str(decoded)


class _Clips:
    """Paths, or where any clip needs the reference decoder, the contents of files."""

    count = 3

    def __init__(self, work: Workload, source: ClipSource, threads: int) -> None:
        self._work, self._paths = work, source.paths
        self._odd = source.needs_reference_decoder("dali")
        self._pool = ThreadPoolExecutor(threads) if self._odd.any() else None

    def of(self, ids: Array, epoch: int) -> list[Any]:
        assert self._work.lengths is not None
        start, end = recipe.masked_frames(self._work.lengths[ids], self._work.draws(ids, epoch))
        mask = [part[:, None].astype(np.float32) for part in (start, end - start)]
        if self._pool:
            return [list(self._pool.map(self._contents, ids)), *mask]
        return [[_as_bytes(self._paths[row]) for row in ids], *mask]

    def x(self, inputs: Sequence[Any], *, on_gpu: bool) -> Any:
        encoded = inputs[0] if self._pool else fn.io.file.read(inputs[0], dont_use_mmap=True)
        return on_dali.on_clips(self._work.recipe.operations, encoded, inputs[1:], on_gpu=on_gpu)

    def _contents(self, row: int) -> Array:
        import soundfile

        if not self._odd[row]:
            return np.fromfile(self._paths[row], np.uint8)
        wave, wav = clips_on_host.resampled(self._paths[row]), io.BytesIO()
        short_by = max(0, recipe.mfcc_of(self._work.recipe.operations).window - len(wave))
        soundfile.write(wav, np.pad(wave, (0, short_by)), audio.RATE, "FLOAT", format="WAV")
        return np.frombuffer(wav.getbuffer(), np.uint8)


def _as_bytes(path: str) -> Array:
    return np.frombuffer(os.fsencode(path), np.uint8)
