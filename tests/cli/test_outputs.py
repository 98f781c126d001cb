"""No output replaces an input, or a file of another kind."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from matplotlib.figure import Figure
from paths import CACHES, RESULTS
from PIL import Image
from typer.testing import CliRunner

import feedbench as fb
from feedbench.cli import app
from feedbench.report import files, formats
from feedbench.report.result import BaseResult

CACHE = next(CACHES.glob("format-1/*/*"))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("train.csv").write_text("text,label\ngood film,1\nbad film,0\n")
    Path("link.json").symlink_to("train.csv")
    Path("config.json").write_text('{"schema": 1, "name": "a table"}')
    Path("README.md").write_text("### Mine\n")
    Path("old.html").write_text("<!doctype html><title>Mine</title>")
    Image.new("L", (4, 4)).save("photo.png")
    shutil.copy(RESULTS / "schema-1.json", "old.json")
    shutil.copy(RESULTS / "schema-1-ceiling.json", "step.json")
    shutil.copytree(CACHE, "cache")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_refused(command):
    before, ran = contents(), CliRunner().invoke(app, command.split())
    assert (ran.exit_code, ran.stdout, "would overwrite" in ran.stderr) == (2, "", True), ran.output
    assert contents() == before


@pytest.mark.parametrize(
    "command",
    [
        *(
            f"{name} --data train.csv --json {output}"
            for name in ("compare", "cache", "tune", "ceiling")
            for output in ("./train.csv", "link.json", "config.json")
        ),
        "compare --step-from step.json --json step.json",
        "tune --step-from step.json --json step.json",
        "data info old.json --format corpus --json old.json",
        "cache --plot photo.png",
        "cache --plot both.png --json both.png",
        "cache inspect cache/cache --json cache/cache.index",
        "cache inspect cache/cache --json config.json",
        "trace absent.json --json config.json",
        "profile --json old.json -- touch ran --resume=old.json",
        "profile --json train.csv -- touch ran",
        "report old.json",
        *(f"report old.json -o {name}" for name in ("train.csv", "README.md", "photo.png")),
        "report old.json --format md -o step.json",
    ],
)
def test_it_is_refused_before_any_work(command):
    assert_refused(command)


def test_a_plot_does_not_replace_a_sample_that_is_a_plot():
    for name in "ab":
        Path("spectra", name).mkdir(parents=True)
        Figure((1, 1)).savefig(f"spectra/{name}/0.png")
    assert_refused("cache --data spectra --plot spectra/a/0.png")


def test_the_library_keeps_the_rule():
    result, before = fb.Result.load("old.json"), contents()
    for write, name in ((result.save, "train.csv"), (result.plot, "photo.png")):
        with pytest.raises(fb.FeedbenchError, match="would overwrite"):
            write(name)
    assert contents() == before


@pytest.mark.parametrize("sample", sorted(RESULTS.iterdir()), ids=lambda file: file.name)
def test_an_earlier_result_or_sheet_is_replaced_and_stays_private(sample):
    result, saved = BaseResult.load(sample), Path(shutil.copy(sample, "again.json"))
    saved.chmod(0o600)
    Path("sheet").touch()
    for _ in range(2):
        result.save(saved)
        files.write_whole("sheet", "csv", formats.contents(result.page(), "csv"))
    assert (BaseResult.load(saved), saved.stat().st_mode & 0o777) == (result, 0o600)


@pytest.mark.parametrize("format", formats.NAMES)
def test_a_report_replaces_only_one_in_its_format(format):
    report = f"report {RESULTS / 'schema-1-data-info.json'} -o out --format"
    for _ in range(2):
        assert CliRunner().invoke(app, f"{report} {format}".split()).exit_code == 0
    for other in set(formats.NAMES) - {format}:
        assert_refused(f"{report} {other}")


def test_standard_output_may_be_a_pipe_or_a_log():
    command = [sys.executable, "-m", "feedbench", "profile", "--json", "/dev/stdout", "--"]
    piped = subprocess.run([*command, "true"], capture_output=True, check=True)
    assert json.loads(piped.stdout)["script"] == ["true"]
    with Path("README.md").open("a") as log:
        subprocess.run([*command, "echo", "trained"], stdout=log, check=True)
    mine, said, result = Path("README.md").read_text().split("\n", 2)
    assert (mine, said, json.loads(result)["exit_status"]) == ("### Mine", "trained", 0)
