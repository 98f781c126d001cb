"""Gives DALI's `external_source` its inputs for each kind of source, and builds the graph to x."""

import io
import os
import sys
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import numpy as np
from nvidia.dali import fn

from feedbench.data import audio, images
from feedbench.data.encoded import EncodedSource, FileSource
from feedbench.data.jpeg import Jpeg
from feedbench.data.pixels import PixelSource
from feedbench.data.source import Array
from feedbench.data.storage.in_flight import Pool
from feedbench.pipelines._read_ahead import Reader
from feedbench.pipelines._schedule import Schedule, Step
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
        self._pool = Pool(threads)  # which starts no thread until it is used

    def of(self, step: Step) -> list[Any]:
        batch = on_host.empty_batch(self._work, step.ids)
        tasks = on_host.fill_tasks(self._work, batch, step.ids, step.epoch)
        list(self._pool.map(lambda task: task(), tasks))
        return [batch["x"]]

    def x(self, samples: Any, *drawn: Any) -> Any:
        return samples.gpu() if self._on_gpu else samples


def for_source(schedule: Schedule, threads: int, on_gpu: bool) -> Inputs:
    work = schedule.work
    if schedule.streaming.requests or work.source.needs_streaming:
        return _StreamInputs(schedule, threads, on_gpu)
    of_images = _PixelInputs if isinstance(work.source, PixelSource) else _ImageInputs
    by_kind = {"image": of_images, "clip": _ClipInputs, "own": Inputs}
    return by_kind.get(work.source.kind, _RowInputs)(work, threads, on_gpu)


class _RowInputs(Inputs):
    def of(self, step: Step) -> list[Any]:
        rows, last = self._source.array.take(step.ids, axis=0), self._operations[-1]
        if isinstance(last, recipe.Tokenize):  # DALI has no operators for text
            return [words.tokenize(np.empty((len(rows), last.length), np.int32), rows, last)]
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

    def of(self, step: Step) -> list[Any]:
        drawn, rows = self._work.draws(step.ids, step.epoch), step.ids.tolist()
        corners = on_dali.regions(self._operations, self._sizes[step.ids], drawn)
        if not self._gives_contents:
            return [[_name(self._source.sample(row)) for row in rows], *corners]
        decoded = {n: self._pool.submit(_as_ppm, self._source, n) for n in rows if self._odd[n]}
        contents = [decoded[n].result() if n in decoded else _stored(self._source, n) for n in rows]
        return [[np.frombuffer(each, np.uint8) for each in contents], *corners]

    def x(self, samples: Any, *drawn: Any) -> Any:
        encoded = samples if self._gives_contents else on_dali.read(samples)
        return on_dali.on_encoded(self._operations, encoded, drawn, on_gpu=self._on_gpu)


class _StreamInputs(Inputs):
    """Gives contents that are read ahead, and takes each image's size and format from them.

    DALI's readers of shards would let a batch span two epochs, cannot begin at a given epoch, and
    tell a sample's id and format only once it is in the graph, which is too late for its draws and
    for the reference decoder.
    """

    count = 5

    def __init__(self, schedule: Schedule, threads: int, on_gpu: bool) -> None:
        super().__init__(schedule.work, threads, on_gpu)
        self._reader, self._is_read_ahead = Reader(schedule), schedule.streaming.requests

    def of(self, step: Step) -> list[Any]:
        # DALI prefetches across passes, so the stream must not end with this one.
        source: Any = self._reader.work_for(step._replace(last=sys.maxsize)).source

        def begin(row: int) -> Any:  # a plain JPEG's header takes less time than a hand-over
            contents: Any = _stored(source, row) if self._is_read_ahead else b""
            jpeg = Jpeg.of(contents)
            return (jpeg, contents) if jpeg else self._pool.submit(_readable, source, row)

        begun = [begin(row) for row in step.ids.tolist()]
        found = [each.result() if isinstance(each, Future) else each for each in begun]
        sizes = np.array([(header.height, header.width) for header, _ in found])
        corners = on_dali.regions(self._operations, sizes, self._work.draws(step.ids, step.epoch))
        return [[np.frombuffer(each, np.uint8) for _, each in found], *corners]

    def x(self, samples: Any, *drawn: Any) -> Any:
        return on_dali.on_encoded(self._operations, samples, drawn, on_gpu=self._on_gpu)


class _PixelInputs(Inputs):
    count = 5

    def of(self, step: Step) -> list[Any]:
        sizes = np.tile(self._source.size, (len(step.ids), 1))
        corners = on_dali.regions(self._operations, sizes, self._work.draws(step.ids, step.epoch))
        return [[self._source.sample(row) for row in step.ids.tolist()], *corners]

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

    def of(self, step: Step) -> list[Any]:
        assert self._work.lengths is not None
        start = end = np.zeros(len(ids := step.ids))
        if drawn := self._work.draws(ids, step.epoch):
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


def _stored(source: EncodedSource, row: int) -> bytes:
    sample = source.encoded(row)
    return Path(sample).read_bytes() if isinstance(sample, str) else bytes(sample.read())


def _as_ppm(source: EncodedSource, row: int) -> bytes:
    """Returns an image that Python decoded as PPM, which DALI reads without any work."""
    image = source.decode(row)
    return b"P6\n%d %d\n255\n%b" % (*image.size, image.tobytes())


def _readable(source: EncodedSource, row: int) -> tuple[images.Header, bytes]:
    """Returns an image's header, and contents that DALI decodes as the reference would."""
    source = source.holding({row: _stored(source, row)})
    header = images.header(source.encoded(row))  # not the source's, which it would keep for good
    return header, (_stored if "dali" in header.native_readers else _as_ppm)(source, row)


def _name(path: str) -> Array:
    return np.frombuffer(os.fsencode(path), np.uint8)
