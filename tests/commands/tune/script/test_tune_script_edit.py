"""Each patch is applied by `patch` or git, and the file that results is compared."""

import os
import subprocess
from textwrap import dedent

import pytest

from feedbench.commands.tune.script import edit
from feedbench.probe.turns import Variant

ALL_CORES = tuple(range(os.cpu_count()))
HEAD = "import torch\nfrom torch.utils.data import DataLoader\n"


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def edit_of(file, text, fix, own=(), cores=ALL_CORES, **facts):
    """The loader is made on the last line that has "Loader(" or "Trainer(" in it."""
    file.write_bytes(text.encode())
    lines = enumerate(text.splitlines(), 1)
    line = max(number for number, each in lines if "Loader(" in each or "Trainer(" in each)
    loader = {
        "own": list(Variant(*own)),
        "lines": [[str(file), line]],
        "library": None,
        "kind": "DataLoader",
        "is_plain": True,
        "pools": ["OPENBLAS_NUM_THREADS"],
        "main": str(file),
    }
    return edit.of(Variant(*own)._replace(**fix), loader | facts, cores)


def patched(folder, text, fix, own=(), name="train.py", tool=("patch", "-p1", "--binary"), **facts):
    code, where = edit_of(folder / name, text, fix, own, **facts)
    assert (folder / name).read_bytes() == text.encode()
    subprocess.run(tool, input=code.encode(), cwd=where, check=True, capture_output=True)
    return (folder / name).read_bytes().decode()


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


@pytest.mark.parametrize("tool", [("patch", "-p1", "--binary"), ("git", "apply")])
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


def test_a_name_that_is_taken_is_not_imported_over(tmp_path):
    after = patched(tmp_path, f"{HEAD}fb = 1\nDataLoader(d)\n", {"fast": True})
    assert after == f"{HEAD}import feedbench\nfb = 1\nfeedbench.DataLoader(d)\n"


def test_no_workers_leaves_no_argument_that_needs_them(tmp_path):
    text = f"{HEAD}x = DataLoader([1], num_workers=2, prefetch_factor=2, persistent_workers=True)\n"
    exec(patched(tmp_path, text, {"workers": 0, "persistent": False}, (2, 2, True)), made := {})
    assert made["x"].num_workers == 0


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
    code, folder = edit_of(tmp_path / "train.py", text, {"workers": 4}, library=library)
    assert folder is None and said in code
