"""The shape of the package, and its examples."""

import re
import runpy
import subprocess
import sys

import pytest
from paths import ROOT
from small import slim

import feedbench as fb
from feedbench import names
from feedbench.commands.cache.scenarios import SCENARIOS
from feedbench.pipelines._specs import DEFAULT, STOCK
from feedbench.workloads.workload import resized


@pytest.mark.parametrize(
    "arguments", [["-c", "import feedbench"], ["-m", "feedbench", "compare", "--help"]]
)
def test_no_framework_is_loaded_until_needed(arguments):
    ran = subprocess.run(
        [sys.executable, "-X", "importtime", *arguments], capture_output=True, text=True, check=True
    )
    loaded = {line.split("|")[-1].strip().split(".")[0] for line in ran.stderr.splitlines()}
    assert "feedbench" in loaded
    assert not loaded & {"tensorflow", "torch", "nvidia", "keras"}


def test_the_help_lists_what_exists():
    registered = tuple(map(tuple, (STOCK, SCENARIOS)))
    assert registered == (names.PIPELINES, names.SCENARIOS)


def test_every_public_name_is_there_and_documented():
    page = (ROOT / "docs" / "library.md").read_text()
    assert [name for name in fb.__all__ if not getattr(fb, name) or name not in page] == []


@pytest.mark.parametrize("name", STOCK)
def test_each_pipeline_has_an_example_that_learns(name, request, capfd, monkeypatch):
    example = ROOT / "pipelines" / f"train_with_{name}.py"
    whole = fb.workload

    def six_batches(*arguments, **options):
        work = whole(*arguments, **options)
        return resized(work, 6 * work.batch_size)

    monkeypatch.setattr(fb, "workload", six_batches)
    if name in DEFAULT:
        runpy.run_path(str(example), run_name="__main__")
    else:  # it starts servers
        isolated = request.getfixturevalue("isolated")
        python = request.getfixturevalue("warm_python")("tensorflow")
        subprocess.run([*isolated, *python, example], check=True, timeout=300)
    first, second = map(float, re.findall(r"loss ([\d.]+)", capfd.readouterr().out))
    assert second < first


@pytest.mark.usefixtures("warm_servers")
def test_the_example_builder_passes_the_check(photos):
    own = f"{ROOT / 'pipelines' / 'own_builder.py'}:build"
    result = fb.compare(slim(fb.workload("alexnet", photos, 1)), [own], step_ms=1, repeats=1)
    assert (result.rows[0].status, result.rows[0].worst_sample_error) == ("ok", 0)
