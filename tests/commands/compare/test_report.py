import re

import pytest
from outputs import SCHEMA_1, shown

import feedbench as fb


def test_notes_that_do_not_fit_are_counted_and_faults_always_shown():
    result = fb.Result.load(SCHEMA_1)
    result.findings = []
    result.rows[0].notes = [f"remark {number}" for number in range(30)]
    result.rows[1].status, result.rows[1].reasons = "failed", ["its disk is gone"]
    short, whole = shown(result), shown(result, verbose=True)
    left_out = int(re.search(r"--verbose has (\d+) more", " ".join(short.split()))[1])
    assert len(short.splitlines()) == 25 and "its disk is gone" in short
    assert 0 < 30 - short.count("remark") <= left_out and whole.count("remark") == 30


@pytest.mark.parametrize("width", [80, 100])
def test_long_names_and_large_figures_fit_without_losing_a_digit(width):
    result = fb.Result.load(SCHEMA_1)
    first = result.rows[0]
    first.pipeline, first.status = "some/path/input.py:[bold]" + ":setting=1" * 8, "different"
    first.samples_per_s, first.samples_per_s_stdev = 12_345_678, 3e6
    first.step_p50_ms, first.step_p99_ms, first.peak_memory_bytes = 12_345, 23_456, 123_456e6
    text = shown(result, width, verbose=True)
    assert max(map(len, (text + shown(result, width)).splitlines())) <= width
    for figure in ("12,345,678", "23,456", "123,456", "different", "input.py:[b"):
        assert figure in text
