"""A new pipeline takes one new file and one line."""

import inspect
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import feedbench as fb
from feedbench import names

NEW_FILE = '''
from dataclasses import dataclass

from feedbench.frameworks import NO_FRAMEWORK
from feedbench.pipelines._fast import fast
from feedbench.pipelines._settings import Settings, Stock, count


@dataclass(frozen=True)
class OneThreadSettings(Settings):
    prefetch: int = count(minimum=1)

    def defaults(self, work, world):
        return {"prefetch": 3}


@Stock(OneThreadSettings, NO_FRAMEWORK)
def one_thread(work, *, prefetch=3, **keywords):
    """Returns batches that one thread makes."""
    return fast(work, threads=1, prefetch=prefetch, **keywords)
'''
LAST_LINE = "import fast_cached as fast_cached\n"
NEW_LINE = "from feedbench.pipelines._one_thread import one_thread as one_thread\n"


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Runs Python on a copy of feedbench that has the new pipeline."""
    root = tmp_path_factory.mktemp("copy")
    folder = shutil.copytree(Path(fb.__file__).parent, root / "feedbench") / "pipelines"
    (folder / "_one_thread.py").write_text(NEW_FILE)
    listing = folder / "__init__.py"
    listing.write_text(listing.read_text().replace(LAST_LINE, LAST_LINE + NEW_LINE))

    def run(*words):
        env = os.environ | {"PYTHONPATH": str(root), "COLUMNS": "200"}
        command = [sys.executable, *map(str, words)]
        return subprocess.run(command, env=env, capture_output=True, text=True)

    return run


def test_the_help_lists_it_and_imports_no_numpy(python):
    ran = python("-X", "importtime", "-m", "feedbench", "compare", "--help")
    assert "one_thread" in ran.stdout
    assert "feedbench.names" in ran.stderr and "numpy" not in ran.stderr


def test_it_is_exported_with_its_docstring(python):
    ran = python("-c", "from feedbench.pipelines import *; print(one_thread.__doc__)")
    assert ran.stdout == "Returns batches that one thread makes.\n", ran.stderr


def test_compare_checks_it_and_times_it_with_its_settings(python, digits, tmp_path):
    words = ["-m", "feedbench", "compare", "--workload", "fcn5", "--data", digits]
    words += ["--batch-size", 8, "--device", "emulated", "--step-ms", 1, "--repeats", 1]
    ran = python(*words, "--pipelines", "one_thread", "--json", saved := tmp_path / "result.json")
    assert ran.returncode == 0, ran.stdout + ran.stderr
    (row,) = (r for r in json.loads(saved.read_text())["rows"] if r["pipeline"] == "one_thread")
    assert (row["status"], row["settings"]) == ("ok", {"prefetch": 3})

    refused = python(*words, "--pipelines", "one_thread:prefetch=0")
    assert (refused.returncode, "prefetch must be a whole number" in refused.stderr) == (2, True)


@pytest.mark.parametrize("name", names.PIPELINES)
def test_a_builder_is_a_plain_function_with_the_common_keywords(name):
    builder = getattr(fb.pipelines, name)
    assert inspect.isfunction(builder) and builder.__doc__
    common = ["work", "rank", "world", "shuffle", "first_epoch", "epochs", "evaluate"]
    assert list(inspect.signature(builder).parameters)[: len(common)] == common
