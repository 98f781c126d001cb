"""Every kind of result file: it opens whole, it is written whole, and others are refused."""

import json
import re
import signal
import subprocess
import sys
from dataclasses import fields

import pytest
from paths import RESULTS, ROOT

import feedbench as fb
from feedbench.commands.compare.result import Row
from feedbench.report import stored
from feedbench.report.result import KINDS, BaseResult

SAMPLES = sorted((RESULTS).iterdir())
COMPARISON = RESULTS / "schema-1.json"
TEXT = COMPARISON.read_text()


def holds(whole, part):
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], part[key]) for key in part)
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda file: file.name)
def test_a_kept_sample_opens_whole(sample, tmp_path):
    BaseResult.load(sample).save(again := tmp_path / "again.json")
    assert holds(json.loads(again.read_text()), json.loads(sample.read_text()))


def test_a_sample_is_kept_of_every_command_in_the_present_schema():
    kept = {
        (json.loads(sample.read_text())["schema"], BaseResult.load(sample).command)
        for sample in SAMPLES
    }
    assert kept >= {(stored.SCHEMA, command) for command in KINDS}


def test_every_key_is_documented():
    docs = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    keys = {
        field.name
        for kind in (*{type(BaseResult.load(each)) for each in SAMPLES}, Row)
        for field in fields(kind)
    }
    assert {key for key in keys if not re.search(rf"[`.]{key}[`\[]", docs)} == set()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"schema": 99}', "schema 99 is newer than 1. Upgrade feedbench"),
        ('{"schema": 1, "command": "dance"}', "no command 'dance'. Upgrade feedbench"),
        (TEXT[: len(TEXT) // 2], "cut short"),
        ("", "it is empty"),
        ('{"traceEvents": []}', "not a feedbench result. Give a trace to `feedbench trace"),
        ('{"schema": 1, "name": "a table"}', "not a feedbench result"),
        ('{"schema": true, "rows": []}', "not a feedbench result"),
        ("[]", "not a feedbench result"),
        ("pipeline,gpus\n", "not a feedbench result"),
        (TEXT.replace('"in_flight": 1', '"in_flight": null'), "damaged"),
        (TEXT.replace('"gpus": 1', '"gpus": "one"'), r"damaged .*rows\[0\].gpus"),
        (re.sub(r'"samples_per_s": [\d.]+', '"samples_per_s": NaN', TEXT), "holds NaN"),
    ],
    ids=lambda value: value[:24],
)
def test_other_files_get_a_message(text, message, tmp_path):
    (tmp_path / "file").write_text(text)
    with pytest.raises(fb.FeedbenchError, match=message):
        fb.Result.load(tmp_path / "file")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_windows_saved_again_opens(encoding, tmp_path):
    (tmp_path / "file").write_text(TEXT, encoding=encoding, newline="\r\n")
    assert fb.Result.load(tmp_path / "file") == fb.Result.load(COMPARISON)


def test_a_key_from_a_later_release_is_no_obstacle(tmp_path):
    (tmp_path / "file").write_text(TEXT.replace('"status":', '"added": 1, "status":'))
    assert fb.Result.load(tmp_path / "file") == fb.Result.load(COMPARISON)


@pytest.mark.parametrize("at_the_limit", ["SIG_IGN", "SIG_DFL"])
def test_a_write_that_fails_or_is_killed_halfway_leaves_the_earlier_file(at_the_limit, tmp_path):
    (target := tmp_path / "result.json").write_text(earlier := SAMPLES[0].read_text())
    code = (
        f"import resource, signal, feedbench as fb; result = fb.Result.load({str(COMPARISON)!r});"
        f"signal.signal(signal.SIGXFSZ, signal.{at_the_limit});"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0));"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)); result.save('result.json')"
    )
    ran = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert target.read_text() == earlier
    if at_the_limit == "SIG_DFL":
        assert ran.returncode == -signal.SIGXFSZ
    else:
        assert "Cannot write result.json: File too large" in ran.stderr
        assert list(tmp_path.iterdir()) == [target]
