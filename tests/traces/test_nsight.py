"""The SQLite export of Nsight Systems."""

import gzip
import sqlite3
from contextlib import closing

import pytest
import trace_files
from nsight_files import call, export, kernel, nvtx, training, visible, work
from trace_files import result_of, steps_of

import feedbench as fb
from feedbench.traces import load

NAMES = [
    ("TARGET_INFO_GPU", {"id": 4, "name": "H100"}),
    ("TARGET_INFO_GPU", {"id": 5, "name": "L4"}),
]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "report.sqlite"


def figures(result, *keys):
    return [tuple(gpu[key] for key in keys) for gpu in result.gpus]


def test_it_gives_what_the_same_events_give_in_pytorchs_trace(file):
    expected = steps_of(
        trace_files.write(file.with_suffix(".json"), trace_files.training([0, 30, 5]))
    )
    assert steps_of(export(file, training([0, 30, 5]))) == expected


def test_every_kind_of_work_counts(file):
    rows = [kernel(0, 10), work("MEMCPY", 20, 25, copyKind=1), work("MEMSET", 30, 32)]
    rows += [work("GRAPH_TRACE", 40, 80, 7, graphId=2), call(35, 39, 7, "cudaGraphLaunch_v10000")]
    result = result_of(export(file, [*rows, kernel(90, 100, name="ncclDevKernel_SendRecv")]))
    keys = ("compute_us", "copy_us", "communication_us", "idle_us", "launch_us")
    assert figures(result, *keys) == [(50, 7, 10, 33, 4)]
    assert result.kernels[0]["name"] == "CUDA graph 2"
    assert "--cuda-graph-trace=node" in result.warnings[0]


@pytest.mark.parametrize(
    ("row", "state"),
    [
        (nvtx("feedbench.loader", 10, 30, "textId"), "loader_us"),
        (nvtx("feedbench.loader, op_id = 8", 10, 30, thread=5), "loader_us"),
        (nvtx(f"{trace_files.LOADER}, op_id = 3, sizes = []", 10, 30), "loader_us"),
        (nvtx(trace_files.LOADER, 10, 30, process=101), "other_us"),
        (nvtx("feedbench.loader", 10, None), "other_us"),
        (nvtx("aten::mm, seq = 4, op_id = 9", 10, 30), "launch_us"),
        (nvtx("FSDP::pre_forward, op_id = 9", 10, 30), "other_us"),
        (call(10, 30, 2, "cudaFree_v3020"), "sync_us"),
        (call(10, 30, 2, "cudaMemcpy_ptds_v7000"), "sync_us"),
        (call(10, 30, 2, "cudaStreamSynchronize_ptsz_v7000"), "sync_us"),
        (call(10, 30, 2, "cudaFreeAsync_v11020"), "other_us"),
        (call(10, 30, 2, "cudaGraphAddMemcpyNode_v10000"), "other_us"),
    ],
)
def test_what_the_host_was_doing(file, row, state):
    (whole,) = steps_of(export(file, [kernel(0, 10), row, call(29, 29, 1), kernel(30, 40, 1)]))
    assert (whole.idle_us, getattr(whole, state)) == (20, 20)


def test_an_operator_that_launches_counts_whatever_it_holds(file):
    spans = [(10, 30), (12, 14), (32, 36), (38, 45)]
    rows = [nvtx("aten::add, op_id = 1", *span) for span in spans]
    rows += [kernel(0, 10), call(20, 21, 1), call(40, 41, 2), kernel(50, 51, 1), kernel(51, 52, 2)]
    assert steps_of(export(file, rows))[0].launch_us == 27


@pytest.mark.parametrize("form", ["ProfilerStep#{}, op_id = 1", "iteration{}", "train_step_{}"])
def test_steps_are_ranges_with_numbers(file, form):
    rows = [nvtx(form.format(n), 10 * n, 10 * n + 10) for n in (3, 4)]
    rows += [nvtx("layer 1", 30, 31), kernel(31, 35), kernel(42, 44)]
    assert load.load(export(file, rows)).gpus[0].steps == (3, 4)


@pytest.mark.parametrize("first_end", [100, None], ids=["cut short", "marks"])
def test_a_step_needs_no_end(file, first_end):
    rows = [nvtx("step 1", 0, first_end), call(0, 1, 1), kernel(1, 100, 1)]
    rows += [nvtx("step 2", 100, None), call(150, 151, 2), kernel(151, 160, 2)]
    result = result_of(export(file, rows))
    assert [(each["step"], each["span_us"]) for each in result.gpus[0]["steps"]] == [
        (1, 99),
        (2, 60),
    ]
    assert "before the first marked step" not in str(result.warnings)


@pytest.mark.parametrize(("at", "warns"), [(-500, True), (-5, False), (305, False), (900, True)])
def test_much_time_outside_the_steps_gets_a_warning(file, at, warns):
    rows = [*training([0] * 3), call(at, at, 9), kernel(at, at + 1, 9)]
    assert ("--capture-range" in str(result_of(export(file, rows)).warnings)) is warns


def test_processes_have_their_own_ids_and_numbers_for_gpus(file):
    rows = [*training([0, 0, 0], 101), *training([0, 100, 100], 102), *NAMES]
    result = result_of(export(file, [*rows, visible(101, 0, 5), visible(102, 0, 4)]))
    assert figures(result, "rank", "name", "loader_us") == [(0, "L4", 0), (1, "H100", 200)]
    assert [(each.code, each.rank) for each in result.findings] == [("input-bound", 1)]
    (said,) = result.warnings
    assert "0 to 1 are processes 101, 102 of report.sqlite" in said


@pytest.mark.parametrize(
    ("table", "idle", "said"),
    [
        ([visible(101, 0, 4), visible(102, 0, 4)], [20], "also has the work of process 101"),
        ([visible(101, 0, 4, "a"), visible(102, 0, 4, "b")], [0, 100], "numbered in order"),
        ([], [0, 100], "does not say whether"),
    ],
)
def test_two_processes_may_share_a_gpu(file, table, idle, said):
    result = result_of(
        export(file, [*training([0, 100], 102), kernel(110, 190, 1, process=101), *table])
    )
    assert [gpu["idle_us"] for gpu in result.gpus] == idle
    assert result.gpus[-1]["loader_us"] == idle[-1]
    assert said in result.warnings[0]


def test_a_launch_on_anothers_gpu_is_not_lost(file):
    rows = [*training([0] * 4, 101), *training([0] * 4, 102, 1), call(150, 151, 9, process=102)]
    rows += [visible(process, n, n) for process in (101, 102) for n in (0, 1)]
    assert load.load(export(file, rows)).lost_events
    found = load.load(export(file.with_stem("b"), [*rows, kernel(160, 161, 9, process=102)]))
    assert (found.lost_events, [gpu.device for gpu in found.gpus]) == (False, [0, 1])


@pytest.mark.parametrize(
    ("text", "lost"),
    [
        ("Number of incomplete CUPTI events dropped: 21.", True),
        ("Number of incomplete CUPTI events dropped: 1.", False),
        ("Not all CUDA events might have been collected.", False),
    ],
)
def test_it_may_say_that_it_lost_events(file, text, lost):
    rows = [*(kernel(n, n + 1) for n in range(200)), ("DIAGNOSTIC_EVENT", {"text": text})]
    assert load.load(export(file, rows)).lost_events is lost


@pytest.mark.parametrize("name", ["a?mode=rw#b %41.sqlite", "report.db", "report"])
def test_it_is_only_read_whatever_its_name(tmp_path, name):
    with closing(sqlite3.connect(path := export(tmp_path / name, training([0, 30])))) as database:
        database.execute("PRAGMA journal_mode = WAL")
    before = path.read_bytes(), tmp_path.stat().st_mtime_ns
    assert result_of(path).gpus[0]["idle_us"] == 30
    assert (path.read_bytes(), tmp_path.stat().st_mtime_ns) == before


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda whole: whole[:-4096], "truncated or damaged"),
        (lambda whole: whole[:-10], "truncated or damaged"),
        (lambda whole: whole[:50], "truncated or damaged"),
        (lambda whole: b"", "not an SQLite database"),
        (lambda whole: whole.replace(b"StringIds", b"customers"), "did not export"),
        (lambda whole: whole.replace(b"CUPTI", b"OTHER"), "no GPU events"),
        (lambda whole: whole.replace(b"start", b"began"), "not a whole number"),
        (gzip.compress, "gunzip"),
    ],
)
def test_a_bad_export_gets_its_cause(file, spoil, cause):
    file.write_bytes(spoil(export(file, training([0, 30])).read_bytes()))
    with pytest.raises(fb.FeedbenchError, match=cause):
        load.load(file)


@pytest.mark.parametrize("name", ["my run.nsys-rep", "my run.qdrep"])
def test_a_report_gets_the_command_that_exports_it(tmp_path, name):
    (report := tmp_path / name).write_bytes(b"NVIDIA Tegra Profiler Report")
    for path in (report, tmp_path):
        with pytest.raises(fb.FeedbenchError, match=f"nsys export .*my run.sqlite' '{report}'"):
            load.load(path)


def test_a_folder_of_machines_says_what_it_left_out(tmp_path):
    for name in ("node10", "node9"):
        export(tmp_path / f"{name}.sqlite", [*training([0], 7, 1), *training([0], 8, 0)])
    for name in ("node9", "node11"):
        (tmp_path / f"{name}.nsys-rep").touch()
    trace_files.write(tmp_path / "t.json", trace_files.training([0]))
    result = result_of(tmp_path)
    assert figures(result, "rank", "device") == [(0, 0), (1, 1), (2, 0), (3, 1)]
    assert result.files == ["node9.sqlite", "node10.sqlite"]
    assert result.warnings[0] == "Not .sqlite files, so left out: node11.nsys-rep, t.json."


def test_another_database_does_not_hide_a_folders_traces(tmp_path):
    with closing(sqlite3.connect(tmp_path / "study.sqlite")) as database:
        database.execute("CREATE TABLE trials (loss)")
    trace_files.write(tmp_path / "t.json", trace_files.training([0]))
    assert result_of(tmp_path).warnings == ["Not traces, so left out: study.sqlite."]
