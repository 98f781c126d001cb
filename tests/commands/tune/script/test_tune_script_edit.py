"""Each patch is applied by `patch` or git, and the file that results is compared."""

import inspect
import os
import subprocess
from textwrap import dedent

import pytest
from torch.utils.data import DataLoader

from feedbench.commands.tune.script import edit
from feedbench.probe.turns import Variant

ALL_CORES = tuple(range(os.cpu_count()))
HEAD = "import torch\nfrom torch.utils.data import DataLoader\n"


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def edit_of(file, text, fix, own=(), cores=ALL_CORES, encoding="utf-8", record=(), **facts):
    """The loader is made on the last line that has "Loader(" or "Trainer(" in it."""
    file.write_bytes(text.encode(encoding))
    lines = enumerate(text.splitlines(), 1)
    line = max(number for number, each in lines if "Loader(" in each or "Trainer(" in each)
    loader = {
        "own": list(Variant(*own)),
        "lines": [[str(file), line]],
        "library": None,
        "kind": "DataLoader",
        "places": inspect.getfullargspec(DataLoader.__init__).args[1:],
        "refuses": [],
        "for_workers": [],
        "pools": ["OPENBLAS_NUM_THREADS"],
        "main": str(file),
    }
    return edit.of(Variant(*own)._replace(**fix), dict(record, loader=loader | facts), cores)


def patched(folder, text, fix, own=(), name="train.py", tool=("patch", "-p1"), **facts):
    _, where, patch = edit_of(folder / name, text, fix, own, **facts)
    encoding = facts.get("encoding", "utf-8")
    assert (folder / name).read_bytes() == text.encode(encoding)
    subprocess.run(tool, input=patch, cwd=where, check=True, capture_output=True)
    return (folder / name).read_bytes().decode(encoding)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("DataLoader(d, 8)  # é", "DataLoader(d, 8, num_workers=4)  # é"),
        ("DataLoader('é', num_workers=n, x=1)", "DataLoader('é', num_workers=4, x=1)"),
        ("DataLoader(d, 8, True, None, None, 1)", "DataLoader(d, 8, True, None, None, 4)"),
        ("DataLoader((a + b))", "DataLoader((a + b), num_workers=4)"),
        ("DataLoader(d,\n    8)", "DataLoader(d,\n    8, num_workers=4)"),
        ("DataLoader(\n\td  # (so)\n)", "DataLoader(\n\td,  # (so)\n\tnum_workers=4,\n)"),
        ("DataLoader(\n  d,\n)", "DataLoader(\n  d,\n  num_workers=4,\n)"),
        ("DataLoader(d, **more)", 'DataLoader(d, **{**more, "num_workers": 4})'),
        (
            "cycle(torch.utils.data.DataLoader(d))",
            "cycle(torch.utils.data.DataLoader(d, num_workers=4))",
        ),
    ],
)
def test_an_argument_is_set_in_the_layout_that_the_call_has(tmp_path, before, after):
    assert patched(tmp_path, f"{HEAD}x = {before}\n", {"workers": 4}) == f"{HEAD}x = {after}\n"


@pytest.mark.parametrize("tool", [("patch", "-p1"), ("git", "apply")])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_one_word_changes_for_our_loader(tmp_path, tool, newline):
    before = '"""Trains."""\nfrom torch.utils.data import DataLoader as Loader\n\nx = Loader(d)'
    after = before.replace(
        "\n\nx = Loader(d)", "\nimport feedbench as fb\n\nx = fb.DataLoader(d, cache=True)"
    )
    text, fix = before.replace("\n", newline), {"fast": True, "cache": True}
    assert patched(tmp_path, text, fix, name="my train.py", tool=tool) == after.replace(
        "\n", newline
    )


@pytest.mark.parametrize("taken", ["fb = 1", "def fb(): pass", "if 1: from bank import fb"])
def test_a_name_that_is_taken_is_not_imported_over(tmp_path, taken):
    after = patched(tmp_path, f"{HEAD}{taken}\nDataLoader(d)\n", {"fast": True})
    assert after == f"{HEAD}import feedbench\n{taken}\nfeedbench.DataLoader(d)\n"


@pytest.mark.parametrize(
    ("head", "encoding"),
    [("# coding: latin-1\n", "latin-1"), ("# coding: gbk\n", "gbk"), ("", "utf-8-sig")],
)
def test_a_file_keeps_its_encoding(tmp_path, head, encoding):
    text = f"{head}x = 'é', DataLoader('é')\n"
    assert "'é'" in edit_of(tmp_path / "train.py", text, {"workers": 4}, encoding=encoding).code
    after = patched(tmp_path, text, {"fast": True, "workers": 4}, encoding=encoding)
    assert after == f"{head}import feedbench as fb\nx = 'é', fb.DataLoader('é', num_workers=4)\n"


def test_a_subclass_is_given_only_what_it_takes(tmp_path):
    facts = {"kind": "MyLoader", "places": ["rows", "num_workers"], "refuses": ["pin_memory"]}
    assert patched(tmp_path, "MyLoader(d, 0)\n", {"workers": 4}, **facts) == "MyLoader(d, 4)\n"
    code, folder, _ = edit_of(tmp_path / "train.py", "MyLoader(d, 0)\n", {"pin": True}, **facts)
    assert folder is None and "constructor of MyLoader" in code


def test_a_line_that_also_makes_an_unlike_loader_keeps_its_workers(tmp_path):
    file, text, record = tmp_path / "train.py", "DataLoader(d)\n", {"has_odd_twin": True}
    code, folder, _ = edit_of(file, text, {"workers": 4}, record=record)
    assert folder is None and "not in the others that this line makes" in code
    assert edit_of(file, text, {"pin": True}, record=record).folder


def test_no_workers_leaves_no_argument_that_needs_them(tmp_path):
    given = "prefetch_factor=2, persistent_workers=True, multiprocessing_context='spawn', timeout=9"
    text = f"{HEAD}x = DataLoader([1], num_workers=2, {given})\n"
    fix, also = {"workers": 0, "persistent": False}, ["multiprocessing_context", "timeout"]
    exec(patched(tmp_path, text, fix, (2, 2, True), for_workers=also), made := {})
    assert (made["x"].num_workers, list(made["x"])) == (0, [1])


def test_threads_are_limited_before_any_library_loads(tmp_path):
    text = "import sys\n\ntry:\n    import numpy\nfinally:\n    pass\n"
    text += "def f():\n    return DataLoader(d)\n"
    assert patched(tmp_path, text, {"one_thread": True, "torch_threads": 2}) == dedent("""\
        import sys
        import os

        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        import torch
        try:
            import numpy
        finally:
            pass
        def f():
            torch.set_num_threads(2)
            return DataLoader(d)
        """)


@pytest.mark.parametrize("given", ["", ", worker_init_fn=seen.append"])
def test_the_affinity_is_reset_after_the_scripts_own_start(tmp_path, monkeypatch, given):
    text = f"{HEAD}\n\n@staticmethod\ndef make():\n    return DataLoader([1]{given})\n"
    exec(patched(tmp_path, text, {"all_cores": True}, cores=(-1,)), made := {"seen": (seen := [])})
    monkeypatch.setattr(os, "sched_setaffinity", lambda _, cores: seen.append(cores))
    made["make"]().worker_init_fn(7)
    assert seen == [7] * bool(given) + [[-1]]


def test_the_trainers_own_options_are_set(tmp_path):
    text = "args = TrainingArguments('out')\nTrainer(args=args).train()\n"
    after = patched(tmp_path, text, {"workers": 4}, library="transformers")
    assert after == text.replace("'out'", "'out', dataloader_num_workers=4")


@pytest.mark.parametrize(
    ("text", "library", "said"),
    [
        ("a, b = DataLoader(x), DataLoader(y)\n", None, "DataLoader(..., num_workers=4)"),
        ("DataLoader(*arguments)\n", None, "train.py:1"),
        ("DataLoader(\n", None, "train.py:1"),
        ("Trainer(args).train()\n", "transformers", "(..., dataloader_num_workers=4)"),
        ("Trainer().train()\n", "ultralytics", "model.train(..., workers=4)"),
        ("Trainer().fit()\n", "fastai", "that fastai builds"),
    ],
)
def test_what_cannot_be_patched_is_said_in_words(tmp_path, text, library, said):
    code, folder, _ = edit_of(tmp_path / "train.py", text, {"workers": 4}, library=library)
    assert folder is None and said in code
