"""The trace command, and the files and folders that it is given."""

import gzip
import json
import subprocess
import sys

import pytest
from outputs import shown
from paths import RESULTS
from trace_files import call, gpu, host, ranks_in_lock_step, result_of, steps_of, training, write
from typer.testing import CliRunner

import feedbench as fb
from feedbench.cli import app
from feedbench.report.result import BaseResult
from feedbench.traces import load as traces
from feedbench.traces import trace_json

STORED = RESULTS / "schema-1-trace.json"
WHOLE = json.dumps({"deviceProperties": [], "traceEvents": training([50] * 40)}).encode()


def trace(*arguments):
    return CliRunner().invoke(app, ["trace", *map(str, arguments)])


def test_it_needs_no_framework_and_its_text_comes_from_its_file(tmp_path):
    path, saved = write(tmp_path / "t.json.gz", training([0, 50, 50])), tmp_path / "result.json"
    command = ["-X", "importtime", "-m", "feedbench", "trace", path, "--json", saved]
    ran = subprocess.run([sys.executable, *command], capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip().split(".")[0] for line in ran.stderr.splitlines()}
    assert "msgspec" in loaded
    assert not loaded & {"tensorflow", "torch", "nvidia"}
    stored = json.loads(saved.read_text())
    assert (stored["schema"], stored["command"]) == (1, "trace")
    assert (stored["gpus"][0]["span_us"], stored["gpus"][0]["idle_fraction"]) == (400, 0.25)
    assert stored["findings"][0].keys() >= {"code", "evidence", "fix"}
    assert ran.stdout == shown(BaseResult.load(saved))


def test_a_stored_result_still_opens():
    text = shown(BaseResult.load(STORED))
    assert "straggler: the others wait for rank 1" in text
    with pytest.raises(fb.FeedbenchError, match=STORED.name):
        fb.Result.load(STORED)


@pytest.mark.parametrize("width", [40, 60, 100])
def test_no_figure_is_cut_on_a_narrow_terminal(tmp_path, width):
    text = shown(result_of(ranks_in_lock_step(tmp_path, [[0] * 3, [10**7] * 3])), width)
    assert max(map(len, text.splitlines())) <= width
    assert text.count("20,000.3") == 1
    assert "…" not in text[: text.index("Longest gaps")]


def test_names_stay_text(tmp_path):
    events = [gpu(0, 10), gpu(20, 40, "[/red]\x1b[2J:smile:")]
    ran = trace(write(tmp_path / "[bold]t.json", events))
    assert ran.stdout.count("[/red]?[2J:smile:") == 2
    assert "[bold]t.json" in ran.stdout.replace("\n", "")


def test_the_idlest_steps_are_shown_and_decoding_only_if_present(tmp_path):
    events = training([1] * 17 + [900, 1, 1])
    few = trace(write(path := tmp_path / "t.json", events)).stdout
    assert (" 17  1.00 " in few, " 19  0.10 " in few, " decode " in few) == (True, False, False)
    every = trace(write(path, [*events, gpu(1800, 1900, "dali::Crop")]), "--every-step").stdout
    assert (" 19  0.10 " in every, " decode " in every) == (True, True)


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("t.json", WHOLE[:-300], "stops before the end"),
        ("t.json", WHOLE[:30], "stops before its first event"),
        ("t.json", WHOLE.replace(b'"dur":', b'"dur"', 1), "not valid JSON"),
        ("t.json", WHOLE.replace(b'"ts": 0', b'"ts": "soon"'), "unexpected value"),
        ("t.json", WHOLE.replace(b'"ts": 0', b'"ts": 1e30'), "not a number in range"),
        ("t.json.gz", gzip.compress(WHOLE)[:-40], "gzip stream stops"),
        ("t.json.gz", gzip.compress(WHOLE)[:-8] + bytes(8), "does not decompress"),
        ("t.json", b"", "it is empty"),
        ("t.json", b'{"schema": 1}', "no list of traceEvents"),
        ("t.json", b'[{"loss": 1}]', "something other than trace events"),
        ("t.png", b"\x89PNG\r\n", "not JSON"),
        ("t.xplane.pb", b"plain text", "not a profiler trace"),
        ("t.json", json.dumps([host("aten::mm", 0, 1, "cpu_op")]).encode(), "no GPU events"),
        ("absent.json", None, "No such file"),
        ("", None, "no profiler trace in"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_its_cause(tmp_path, name, contents, cause):
    if contents is not None:
        (tmp_path / name).write_bytes(contents)
    ran = trace(tmp_path / name)
    assert (ran.exit_code, ran.stdout) == (2, "")
    assert cause in ran.stderr


def test_the_trace_is_not_overwritten(tmp_path):
    before = (path := write(tmp_path / "t.json", [gpu(0, 1)])).read_bytes()
    assert [trace(each, "--json", path).exit_code for each in (path, tmp_path)] == [2, 2]
    assert path.read_bytes() == before


@pytest.mark.parametrize("block", [64, 301, 2000])
@pytest.mark.parametrize("indent", [None, 2])
def test_the_pieces_can_fall_anywhere(tmp_path, monkeypatch, block, indent):
    events = training(range(30))
    expected = steps_of(write(path := tmp_path / "t.json", events))
    for event in events:
        event["args"] |= {"stack": [{"a": 1}, {"b": 2}], "note": '"}, {"ph": "X"}]}'}
    after = {"deviceProperties": [{"id": n, "name": f"é{n}"} for n in range(40)]}
    text = json.dumps({"traceEvents": events, **after}, indent=indent, ensure_ascii=False)
    path.write_text(text, "utf-8-sig")
    monkeypatch.setattr(trace_json, "_BLOCK", block)
    assert steps_of(path) == expected
    assert traces.load(path).gpus[0].device_name == "é0"


def test_nanoseconds_survive_a_timestamp_since_1970(tmp_path):
    event = '{"ph": "X", "cat": "kernel", "name": "k", "ts": 1712345678901234.%s, "dur": 0.01}'
    (path := tmp_path / "t.json").write_text(f"[{event % '001'}, {event % '031'}]")
    (whole,) = steps_of(path)
    assert (whole.span_us, whole.idle_us) == (0.04, 0.02)


def test_older_category_names(tmp_path):
    events = [*training([0, 30]), gpu(101, 103, "Memcpy HtoD", "gpu_memcpy")]
    events.append(gpu(104, 105, "Memset", "gpu_memset"))
    expected = steps_of(write(path := tmp_path / "t.json", events))
    older = {"kernel": "Kernel", "gpu_memcpy": "Memcpy", "gpu_memset": "Memset"}
    older |= {"cuda_runtime": "Runtime", "user_annotation": "Operator"}
    events = [event | {"cat": older[event["cat"]], "tid": str(event["tid"])} for event in events]
    assert steps_of(write(path, events)) == expected


def test_numbers_may_be_rewritten_as_floats(tmp_path):
    path = write(tmp_path / "t.json", training([0, 30]), rank=3, baseTimeNanoseconds=10**9)
    expected = result_of(path)
    path.write_text(json.dumps(json.loads(path.read_text(), parse_int=float)))
    assert result_of(path) == expected


def test_kinetos_own_faults_are_tolerated(tmp_path):
    events = [gpu(10**12, 10**12 + 5, "k?"), gpu(0, 0), gpu(10**12 + 9, 0)]
    events[0]["args"]["bandwidth"] = float("inf")
    path = write(tmp_path / "t.json", events)
    path.write_bytes(path.read_bytes().replace(b"Infinity", b"inf").replace(b"?", b"\xff"))
    result = result_of(path)
    assert result.gpus[0]["span_us"] == 5
    assert "t.json: left out 2 GPU events with no valid time." in result.warnings


@pytest.mark.parametrize(
    ("warning", "lost"), [("Exceeded max GPU buffer count (33 >= 33)", True), ("No config", False)]
)
def test_kineto_may_say_that_it_lost_events(warning, lost, tmp_path):
    path = write(tmp_path / "t.json", training([0, 30]), WARNING=[warning])
    assert traces.load(path).lost_events is lost
    assert ("lost GPU events" in trace(path).stdout) is lost


def launches(count, without=(), name="cudaLaunchKernel", delay=2, first=0):
    """One every 10 us. Those numbered in `without` have no kernel."""
    events = []
    for number in range(count):
        at, link = 10 * number, first + number
        events.append(call(at, at + 1, link, name))
        if number not in without:
            events.append(gpu(at + delay, at + delay + 5, link=link))
    return events


CAPTURE = [call(98, 99, 900, "cudaStreamBeginCapture"), call(198, 199, 901, "cudaStreamEndCapture")]
LAUNCHES = {
    "whole": (launches(50), False),
    "a hole": (launches(50, range(10, 20)), True),
    "a hole in Triton's": (launches(50, range(10, 20), "cuLaunchKernelEx"), True),
    "a hole in ROCm's": (launches(50, range(10, 20), "hipExtModuleLaunchKernel"), True),
    "a hole behind a queue": (launches(50, range(10, 20), delay=200), True),
    "both edges": (launches(50, [*range(9), *range(30, 50)]), False),
    "a stream that lags": (launches(50) + launches(50, range(30, 50), delay=200, first=50), False),
    "one failed launch": (launches(200, [70]), False),
    "host functions": (launches(50, range(10, 20), "cudaLaunchHostFunc"), False),
    "a graph's capture": (launches(50, range(10, 20)) + CAPTURE, False),
    "a hole after a capture": (launches(50, range(10, 30)) + CAPTURE, True),
}


@pytest.mark.parametrize("case", LAUNCHES)
def test_launches_with_no_kernel_show_lost_events(case, tmp_path):
    events, lost = LAUNCHES[case]
    assert traces.load(write(tmp_path / "t.json", events)).lost_events is lost


@pytest.mark.parametrize("category", ["xpu_runtime", "xpu_driver"])
def test_intels_calls_launch_work(category, tmp_path):
    events = [gpu(0, 10), gpu(50, 60, link=1), gpu(70, 80, "Memcpy M2D", "gpu_memcpy", link=2)]
    events.append(host("urEventWait", 10, 17, category, correlation=3))
    events.append(host("urEnqueueKernelLaunch", 20, 45, category, correlation=1))
    events.append(host("urEnqueueUSMMemcpy", 62, 65, category, correlation=2))
    (step,) = steps_of(write(tmp_path / "t.json", events))
    assert (step.launch_us, step.sync_us, step.other_us) == (28, 7, 15)


def test_a_folder_with_stray_files(tmp_path):
    write(tmp_path / "a.json", [gpu(0, 1, device=3), gpu(0, 1, device=2)], rank=10)
    write(tmp_path / "rank-9.json.gz", [gpu(0, 1)])
    write(tmp_path / "cpu.json", [host("aten::mm", 0, 1, "cpu_op")], rank=11)
    write(tmp_path / "older" / "a.json", [gpu(0, 1)], rank=12)
    for name in ("config.json", "notes.txt", "._a.json"):
        (tmp_path / name).write_text('{"rate": 0.1}')
    result = result_of(tmp_path)
    assert [(each["rank"], each["device"]) for each in result.gpus] == [(9, 0), (10, 2), (10, 3)]
    assert result.warnings[:2] == [
        "Not traces, so left out: config.json.",
        "cpu.json: left out, since it has no GPU events.",
    ]
    (tmp_path / "b.json").write_bytes(WHOLE[:-9])
    assert "b.json is truncated" in trace(tmp_path).stderr


def test_two_recordings_of_one_rank_are_not_two_ranks(tmp_path):
    for name, collective in (("early.json", 5), ("late.json", 90)):
        write(tmp_path / name, training([0] * 4, collectives=[collective] * 4), rank=0)
    text = trace(tmp_path).stdout
    assert "recorded more than once" in text
    assert "\nlate.json " in text
