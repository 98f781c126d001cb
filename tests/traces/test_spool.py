"""Traces that are too large for memory, made by allowing very little of it."""

import errno
import io
import random
import tempfile
import tracemalloc

import nsight_files
import pytest
from paths import ROOT
from trace_files import ALL_REDUCE, LOADER, call, gpu, host, result_of, step, write

import feedbench as fb
from feedbench.traces import load, nsight, spool

REAL = ROOT.parent / "shared" / "data" / "traces"
NAMES = ("a", "b", ALL_REDUCE, "nvjpeg::idct")


@pytest.fixture
def hold(monkeypatch, tmp_path):
    monkeypatch.setenv("FEEDBENCH_HOME", str(tmp_path / "home"))

    def at_most(integers):
        monkeypatch.setattr(spool, "_MOST_HELD", integers)
        monkeypatch.setattr(spool, "_ROWS_A_SAMPLE", integers // 20)
        monkeypatch.setattr(spool, "_SAMPLES_A_WINDOW", 4)
        monkeypatch.setattr(nsight, "_ROWS_AT_ONCE", integers // 10)

    return at_most


def figures(path):
    result = result_of(path)
    return result.gpus, result.kernels, result.straggler, result.warnings, result.conclusion


def random_trace(folder, seed):
    """Events overlap, tie and lack launches. The seed also picks the format and the order."""
    draw, events, rows = random.Random(seed), [], []
    for n in range(80):
        at = draw.randrange(600) if seed & 2 else 8 * n
        on_gpu, called, marked = (
            (start := at + draw.randrange(20), start + draw.choice([0, 1, 1, 2, 3, 8, 40]))
            for _ in range(3)
        )
        link, name = draw.choice([n, n, n, None, n // 2]), draw.choice(NAMES)
        device, thread, process = draw.choice([0, 0, 1]), draw.choice([100, 5]), 100 + n % 2
        api = draw.choice(["cudaLaunchKernel", "cudaLaunchKernel", "cudaMemcpy"])
        mark = draw.choice(["aten::mm", "aten::mm", LOADER, "feedbench.loader"])
        cat = "gpu_memcpy" if name == "b" else "kernel"
        events += [gpu(*on_gpu, name, cat, link, device), call(*called, link, api, thread)]
        events += [host(mark, *marked, "cpu_op", thread), step(n // 9, at, at + 5)]
        rows.append(nsight_files.kernel(*on_gpu, link, name, process=process, device=device))
        rows.append(nsight_files.call(*called, link, api, process, thread))
        rows.append(nsight_files.nvtx(f"{mark}, op_id = {n}", *marked, "text", process, thread))
    if seed % 2:
        return write(folder / "trace.json", events, baseTimeNanoseconds=17 * 10**17)
    rows += [nsight_files.visible(process, 0, 0) for process in (100, 101)]
    return nsight_files.export(folder / "report.sqlite", rows)


@pytest.mark.parametrize("seed", range(12))
def test_windows_change_no_figure(tmp_path, hold, seed):
    whole = figures(path := random_trace(tmp_path, seed))
    assert not (tmp_path / "home").exists()
    hold(40)
    assert figures(path) == whole
    reading = load.load(path)
    assert len([*spool.windows([reading.gpus[0].work])]) > 1
    assert not [*(tmp_path / "home" / "scratch").iterdir()]


@pytest.mark.skipif(not REAL.is_dir(), reason="the real traces are not part of the project")
@pytest.mark.parametrize("name", ["a100-dataloader.json.gz", "two-ranks", "nsys-h100-2gpu.sqlite"])
def test_windows_change_no_figure_of_a_real_trace(hold, name):
    whole = figures(REAL / name)
    hold(1000)
    assert figures(REAL / name) == whole


def test_memory_does_not_grow_with_the_events(tmp_path, hold):
    def peak(kernels):
        rows = [nsight_files.kernel(3 * n, 3 * n + 1, n) for n in range(kernels)]
        rows += [nsight_files.call(3 * n - 1, 3 * n, n) for n in range(kernels)]
        path = nsight_files.export(tmp_path / f"{kernels}.sqlite", rows)
        tracemalloc.start()
        try:
            assert result_of(path).gpus[0]["launch_us"] == kernels - 1
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    hold(8000)
    assert peak(24_000) < 1.6 * peak(8000)


def test_a_full_disk_is_named(tmp_path, hold, monkeypatch):
    class Filling(io.BytesIO):
        def write(self, data):
            if self.tell() > 500:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(data[:100])

    path = random_trace(tmp_path, 0)
    hold(40)
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: Filling())
    with pytest.raises(fb.FeedbenchError, match=r"No space left.*FEEDBENCH_HOME to a folder with"):
        load.load(path)
