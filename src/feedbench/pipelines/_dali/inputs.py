"""Gives DALI's `external_source` its inputs for each kind of source, and builds the graph to x."""

import io
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from nvidia.dali import fn

from feedbench.data import audio
from feedbench.data.pixels import PixelSource
from feedbench.data.source import Array, ArraySource, ClipSource, EncodedSource, RecordSource
from feedbench.workloads import on_dali, on_host, recipe, words
from feedbench.workloads.on_host import clips
from feedbench.workloads.workload import Workload


class Inputs(Protocol):
    """One kind of source: `of` returns `count` inputs, and `x` builds the graph on them."""

    count: int

    def of(self, ids: Array, epoch: int) -> list[Any]: ...

    def x(self, inputs: Sequence[Any], *, on_gpu: bool) -> Any: ...


def for_source(work: Workload, threads: int) -> Inputs:
    match source := work.source:
        case ArraySource():
            return _RowInputs(work, source)
        case ClipSource():
            return _ClipInputs(work, source, threads)
        case EncodedSource():
            return _ImageInputs(work, source, threads)
        case PixelSource():
            return _PixelInputs(work, source)
    return _OwnInputs(work, threads)


class _RowInputs:
    count = 1

    def __init__(self, work: Workload, source: ArraySource) -> None:
        self._work, self._array = work, source.array

    def of(self, ids: Array, epoch: int) -> list[Any]:
        rows, last = self._array.take(ids, axis=0), self._work.recipe.operations[-1]
        if isinstance(last, recipe.Tokenize):  # DALI has no operators for text
            return [words.tokenize(np.empty((len(ids), last.length), np.int32), rows, last)]
        if isinstance(last, recipe.ToFloat) and rows.dtype != np.uint8:  # it normalises few types
            return [rows.astype(np.float32, copy=False)]
        return [rows]

    def x(self, inputs: Sequence[Any], *, on_gpu: bool) -> Any:
        rows = inputs[0].gpu() if on_gpu else inputs[0]
        return on_dali.on_rows(self._work.recipe.operations, rows, self._array.shape[1:])


class _ImageInputs:
    """Gives paths, or contents if they are records or any image needs the reference decoder."""

    count = 5

    def __init__(self, work: Workload, source: EncodedSource, threads: int) -> None:
        self._work, self._source = work, source
        self._sizes = np.array([(each.height, each.width) for each in source.headers()])
        self._odd = source.needs_reference_decoder("dali")
        self._pool = ThreadPoolExecutor(threads)
        self._gives_contents = isinstance(source, RecordSource) or self._odd.any()

    def of(self, ids: Array, epoch: int) -> list[Any]:
        drawn, rows = self._work.draws(ids, epoch), ids.tolist()
        corners = on_dali.regions(self._work.recipe.operations, self._sizes[ids], drawn)
        if not self._gives_contents:
            return [[_name(self._source.sample(row)) for row in rows], *corners]
        decoded = {row: self._pool.submit(self._as_ppm, row) for row in rows if self._odd[row]}
        contents = [decoded[n].result() if n in decoded else self._stored(n) for n in rows]
        return [[np.frombuffer(each, np.uint8) for each in contents], *corners]

    def x(self, inputs: Sequence[Any], *, on_gpu: bool) -> Any:
        encoded = inputs[0] if self._gives_contents else on_dali.read(inputs[0])
        return on_dali.on_encoded(self._work.recipe.operations, encoded, inputs[1:], on_gpu=on_gpu)

    def _stored(self, row: int) -> bytes:
        sample = self._source.sample(row)
        return Path(sample).read_bytes() if isinstance(sample, str) else bytes(sample.read())

    def _as_ppm(self, row: int) -> bytes:
        """Returns an image that Python decoded as PPM, which DALI reads without any work."""
        image = self._source.decode(row)
        return b"P6\n%d %d\n255\n%b" % (*image.size, image.tobytes())


class _PixelInputs:
    count = 5

    def __init__(self, work: Workload, source: PixelSource) -> None:
        self._work, self._source = work, source

    def of(self, ids: Array, epoch: int) -> list[Any]:
        sizes, drawn = np.tile(self._source.size, (len(ids), 1)), self._work.draws(ids, epoch)
        corners = on_dali.regions(self._work.recipe.operations, sizes, drawn)
        return [[self._source.sample(row) for row in ids.tolist()], *corners]

    def x(self, inputs: Sequence[Any], *, on_gpu: bool) -> Any:
        image = fn.reshape(inputs[0].gpu() if on_gpu else inputs[0], layout="HWC")
        return on_dali.on_pixels(self._work.recipe.operations, image, inputs[1:])


class _OwnInputs:
    """Gives whole batches that a user's functions make, which DALI only carries."""

    count = 1

    def __init__(self, work: Workload, threads: int) -> None:
        self._work, self._pool = work, ThreadPoolExecutor(threads)

    def of(self, ids: Array, epoch: int) -> list[Any]:
        batch = on_host.empty_batch(self._work, ids)
        list(self._pool.map(lambda task: task(), on_host.fill_tasks(self._work, batch, ids, epoch)))
        return [batch["x"]]

    def x(self, inputs: Sequence[Any], *, on_gpu: bool) -> Any:
        return inputs[0].gpu() if on_gpu else inputs[0]


class _ClipInputs:
    """Gives paths, or else the contents of files if any clip needs the reference decoder."""

    count = 3

    def __init__(self, work: Workload, source: ClipSource, threads: int) -> None:
        self._work, self._paths = work, source.paths
        self._odd = source.needs_reference_decoder("dali")
        self._pool = ThreadPoolExecutor(threads) if self._odd.any() else None

    def of(self, ids: Array, epoch: int) -> list[Any]:
        assert self._work.lengths is not None
        start = end = np.zeros(len(ids))
        if drawn := self._work.draws(ids, epoch):
            start, end = recipe.masked_frames(self._work.lengths[ids], drawn)
        mask = [part[:, None].astype(np.float32) for part in (start, end - start)]
        if self._pool:
            return [list(self._pool.map(self._contents, ids)), *mask]
        return [[_name(self._paths[row]) for row in ids], *mask]

    def x(self, inputs: Sequence[Any], *, on_gpu: bool) -> Any:
        encoded = inputs[0] if self._pool else on_dali.read(inputs[0])
        return on_dali.on_clips(self._work.recipe.operations, encoded, inputs[1:], on_gpu=on_gpu)

    def _contents(self, row: int) -> Array:
        import soundfile

        if not self._odd[row]:
            return np.fromfile(self._paths[row], np.uint8)
        wave, wav = clips.resampled(self._paths[row]), io.BytesIO()
        short_by = max(0, recipe.mfcc_of(self._work.recipe.operations).window - len(wave))
        soundfile.write(wav, np.pad(wave, (0, short_by)), audio.RATE, "FLOAT", format="WAV")
        return np.frombuffer(wav.getbuffer(), np.uint8)


def _name(path: str) -> Array:
    return np.frombuffer(os.fsencode(path), np.uint8)
