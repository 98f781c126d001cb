"""Finding the rows and samples of numbers that cannot be used."""

import h5py
import numpy as np
import pytest

import feedbench as fb
from feedbench.commands.compare.checks.values import content_problem
from feedbench.data import screening, windows
from feedbench.data.readers import hdf5
from feedbench.data.rows import ArraySource
from feedbench.data.source import Corpus


def damaged_file(path, values, chunk, starts):
    with h5py.File(path, "w") as file:
        chunks = (chunk, *values.shape[1:])
        stored = file.create_dataset("x", data=values, chunks=chunks, compression="gzip")
        for start in starts:
            stored.id.write_direct_chunk((start, *[0] * (values.ndim - 1)), b"not gzip")
    (listed,) = hdf5.list_arrays(path)
    return listed.joined([listed], values.shape[1:])


def bad_rows(source):
    rows = range(len(source))
    verdicts = list(screening.verdicts(source, rows))
    assert [row for row, _ in verdicts] == list(rows)
    return [row for row, error in verdicts if error]


def test_a_shuffled_tiling_loses_only_its_own_bad_rows(tmp_path):
    values = np.zeros((40, 4))
    values[[1, 39], 2] = np.nan, np.inf
    rows = damaged_file(tmp_path / "a.h5", values, 4, [8, 20])
    source = ArraySource(array=rows, labels=np.zeros(40, int), classes=None, origin="a")
    order = np.random.default_rng(0).permutation(80) % 40
    is_bad = np.isin(order, [1, 39, *range(8, 12), *range(20, 24)])
    assert bad_rows(source.take(order)) == np.flatnonzero(is_bad).tolist()


@pytest.mark.parametrize(("start", "lost"), [(0, [0, 1]), (10, [1, 2, 3]), (20, [3, 4, 5])])
def test_damaged_tokens_cost_the_windows_that_hold_them(start, lost, tmp_path):
    tokens = damaged_file(tmp_path / "a.h5", np.arange(50), 10, [start])
    assert bad_rows(windows.cut(Corpus(tokens=tokens, classes=50, origin="a"), 5)) == lost


def with_nan():
    rows = np.arange(40, dtype=np.float32).reshape(10, 4)
    rows[[7, 9], 1] = np.nan, -np.inf
    return rows


def test_a_builder_refuses_a_users_sample_that_loads_as_nan():
    work = fb.define_workload("mine", with_nan(), [0] * 10, load=np.copy, batch_size=5)
    with pytest.raises(fb.FeedbenchError, match="sample 7: it holds NaN"):
        list(fb.pipelines.fast(work, shuffle=False, threads=1))


def test_nan_in_a_users_array_is_named_and_can_be_skipped():
    with pytest.warns(RuntimeWarning, match="in 2 samples, such as sample 7") as caught:
        work = fb.define_workload("mine", with_nan(), [0] * 10)
    assert caught[0].filename == __file__
    assert len(screening.without_bad(work.source)) == 8


def test_nan_from_augment_is_blamed_on_it_and_not_on_the_pipeline():
    work = fb.define_workload(
        "mine", np.arange(4.0), [0] * 4, augment=lambda x, _: np.where(x == 2, np.nan, x)
    )
    problem, _ = content_problem(work, work.reference(range(4), 0), 0)
    assert problem.text.endswith("`augment` gives NaN or infinity for sample 2")
