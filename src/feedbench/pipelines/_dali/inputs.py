"""Gives DALI's `external_source` its inputs for each kind of source, and builds the graph to x."""

import io
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from nvidia.dali import fn

from feedbench.data import audio
from feedbench.data.encoded import FileSource
from feedbench.data.pixels import PixelSource
from feedbench.data.source import Array
from feedbench.workloads import on_dali, on_host, recipe, words
from feedbench.workloads.on_host import clips
from feedbench.workloads.workload import Workload


class Inputs:
    """One kind of source: `of` returns `count` inputs, and `x` builds the graph on them.

    This base gives whole batches that Python makes, as a user's own functions need.
    """

    count = 1

    def __init__(self, work: Workload, threads: int, on_gpu: bool) -> None:
        self._work, self._operations, self._on_gpu = work, work.recipe.operations, on_gpu
        self._source: Any = work.source  # of the kind that `for_source` chose this class for
        self._pool = ThreadPoolExecutor(threads)  # which starts no thread until it is used

    def of(self, ids: Array, epoch: int) -> list[Any]:
        batch = on_host.empty_batch(self._work, ids)
        list(self._pool.map(lambda task: task(), on_host.fill_tasks(self._work, batch, ids, epoch)))
        return [batch["x"]]

    def x(self, samples: Any, *drawn: Any) -> Any:
        return samples.gpu() if self._on_gpu else samples


def for_source(work: Workload, threads: int, on_gpu: bool) -> Inputs:
    images = _PixelInputs if isinstance(work.source, PixelSource) else _ImageInputs
    by_kind = {"image": images, "clip": _ClipInputs, "own": Inputs}
    return by_kind.get(work.source.kind, _RowInputs)(work, threads, on_gpu)


class _RowInputs(Inputs):
    def of(self, ids: Array, epoch: int) -> list[Any]:
        rows, last = self._source.array.take(ids, axis=0), self._operations[-1]
        if isinstance(last, recipe.Tokenize):  # DALI has no operators for text
            return [words.tokenize(np.empty((len(ids), last.length), np.int32), rows, last)]
        if isinstance(last, recipe.ToFloat) and rows.dtype != np.uint8:  # it normalises few types
            return [rows.astype(np.float32, copy=False)]
        return [rows]

    def x(self, samples: Any, *drawn: Any) -> Any:
        return on_dali.on_rows(self._operations, super().x(samples), self._source.array.shape[1:])


class _ImageInputs(Inputs):
    """Gives paths, or contents if they are records or any image needs the reference decoder."""

    count = 5

    def __init__(self, work: Workload, threads: int, on_gpu: bool) -> None:
        super().__init__(work, threads, on_gpu)
        self._sizes = np.array([(each.height, each.width) for each in self._source.headers()])
        self._odd = self._source.needs_reference_decoder("dali")
        self._gives_contents = not isinstance(work.source, FileSource) or self._odd.any()

    def of(self, ids: Array, epoch: int) -> list[Any]:
        drawn, rows = self._work.draws(ids, epoch), ids.tolist()
        corners = on_dali.regions(self._operations, self._sizes[ids], drawn)
        if not self._gives_contents:
            return [[_name(self._source.sample(row)) for row in rows], *corners]
        decoded = {row: self._pool.submit(self._as_ppm, row) for row in rows if self._odd[row]}
        contents = [decoded[n].result() if n in decoded else self._stored(n) for n in rows]
        return [[np.frombuffer(each, np.uint8) for each in contents], *corners]

    def x(self, samples: Any, *drawn: Any) -> Any:
        encoded = samples if self._gives_contents else on_dali.read(samples)
        return on_dali.on_encoded(self._operations, encoded, drawn, on_gpu=self._on_gpu)

    def _stored(self, row: int) -> bytes:
        sample = self._source.sample(row)
        return Path(sample).read_bytes() if isinstance(sample, str) else bytes(sample.read())

    def _as_ppm(self, row: int) -> bytes:
        """Returns an image that Python decoded as PPM, which DALI reads without any work."""
        image = self._source.decode(row)
        return b"P6\n%d %d\n255\n%b" % (*image.size, image.tobytes())


class _PixelInputs(Inputs):
    count = 5

    def of(self, ids: Array, epoch: int) -> list[Any]:
        sizes, drawn = np.tile(self._source.size, (len(ids), 1)), self._work.draws(ids, epoch)
        corners = on_dali.regions(self._operations, sizes, drawn)
        return [[self._source.sample(row) for row in ids.tolist()], *corners]

    def x(self, samples: Any, *drawn: Any) -> Any:
        image = fn.reshape(super().x(samples), layout="HWC")
        return on_dali.on_pixels(self._operations, image, drawn)


class _ClipInputs(Inputs):
    """Gives paths, or else the contents of files if any clip needs the reference decoder."""

    count = 3

    def __init__(self, work: Workload, threads: int, on_gpu: bool) -> None:
        super().__init__(work, threads, on_gpu)
        self._paths, self._odd = self._source.paths, self._source.needs_reference_decoder("dali")
        self._gives_contents = self._odd.any()

    def of(self, ids: Array, epoch: int) -> list[Any]:
        assert self._work.lengths is not None
        start = end = np.zeros(len(ids))
        if drawn := self._work.draws(ids, epoch):
            start, end = recipe.masked_frames(self._work.lengths[ids], drawn)
        mask = [part[:, None].astype(np.float32) for part in (start, end - start)]
        if self._gives_contents:
            return [list(self._pool.map(self._contents, ids)), *mask]
        return [[_name(self._paths[row]) for row in ids], *mask]

    def x(self, samples: Any, *drawn: Any) -> Any:
        encoded = samples if self._gives_contents else on_dali.read(samples)
        return on_dali.on_clips(self._operations, encoded, drawn, on_gpu=self._on_gpu)

    def _contents(self, row: int) -> Array:
        import soundfile

        if not self._odd[row]:
            return np.fromfile(self._paths[row], np.uint8)
        wave, wav = clips.resampled(self._paths[row]), io.BytesIO()
        short_by = max(0, recipe.mfcc_of(self._operations).window - len(wave))
        soundfile.write(wav, np.pad(wave, (0, short_by)), audio.RATE, "FLOAT", format="WAV")
        return np.frombuffer(wav.getbuffer(), np.uint8)


def _name(path: str) -> Array:
    return np.frombuffer(os.fsencode(path), np.uint8)
