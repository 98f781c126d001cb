"""The notebooks, run at a small size.

`make notebooks` runs them at full size and stores their outputs.
"""

import re
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from paths import ROOT, SUPPORT

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
WARM_SERVERS = f"""
import sys
sys.path.append({str(SUPPORT)!r})
import warm
(on_warm_servers := warm.servers()).__enter__()
"""
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def execute(notebook, folder):
    """Raises if a cell does."""
    client = NotebookClient(notebook, timeout=600, record_timing=False, coalesce_streams=True)
    client.execute(cwd=str(folder))


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def pictures(notebook):
    return sum("image/png" in output.get("data", {}) for output in outputs(notebook))


def printed(notebook, stream="stdout"):
    return "".join(output.text for output in outputs(notebook) if output.get("name") == stream)


def override(notebook, parameters):
    (cell,) = [each for each in notebook.cells if "parameters" in each.metadata.get("tags", [])]
    assert set(parameters) <= set(re.findall(r"^(\w+) =", cell.source, re.M))
    source = "\n".join(f"{name} = {value!r}" for name, value in parameters.items())
    notebook.cells.insert(notebook.cells.index(cell) + 1, nbformat.v4.new_code_cell(source))


@pytest.fixture
def small(clips, digits, photos):
    """For each notebook: its parameters, and words that it prints only if its lesson held."""
    speech = {"CLIPS": str(clips), "BATCH_SIZE": 2, "STEP_MS": 1, "EPOCHS": 2}
    return {
        "why-does-my-cache-grow": (
            speech | {"SCENARIOS": ["after-repeat"]},
            ["cache-growing", "clips: incomplete", "clips: absent", "never ends"],
        ),
        "memory-against-disk": (
            speech | {"PHOTOS": str(photos), "PIPELINES": ["datasets_memory"], "SCENARIOS": []},
            ["filled once and stable", "draws random numbers"],
        ),
        "feed-dict-to-dali": (
            {
                "DIGITS": str(digits),
                "BATCH_SIZE": 4,
                "STEP_MS": 1,
                "GPUS": [1, 2],
                "PIPELINES": ["dali"],
            },
            ["EMULATED", "same"],
        ),
        "why-the-first-step-is-slow": (
            {"PHOTOS": str(photos), "BATCH_SIZE": 2, "BUFFERS": [1, 8], "LENGTHS": [8, 16]},
            ["traced 4 times", "traced once"],
        ),
    }


@each_notebook
def test_a_notebook_runs_and_draws_its_plots(path, small, tmp_path, monkeypatch, warm_python):
    monkeypatch.delenv("MPLBACKEND", raising=False)  # another would keep plots out of the outputs
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    (folder := tmp_path / "run").mkdir()
    notebook, (parameters, lessons) = nbformat.read(path, 4), small[path.stem]
    stored = pictures(notebook)
    override(notebook, parameters)
    notebook.cells.insert(0, nbformat.v4.new_code_cell(WARM_SERVERS))
    execute(notebook, folder)
    assert pictures(notebook) == stored > 0
    assert [words for words in lessons if words not in printed(notebook)] == []
    assert list(folder.iterdir()) == []


@each_notebook
def test_a_notebook_is_stored_with_its_plots_and_no_noise(path):
    notebook = nbformat.read(path, 4)
    nbformat.validate(notebook)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    assert not any("execution" in cell.metadata for cell in code)
    assert pictures(notebook) > 0
    assert not any(output.output_type == "error" for output in outputs(notebook))
    assert printed(notebook, "stderr") == ""
    assert ":tensorflow:" not in printed(notebook)
    assert not re.search(r"(?<![\w.])/\w+/", printed(notebook)), "an absolute path"


def test_every_notebook_is_there(small):
    assert {path.stem for path in NOTEBOOKS} == set(small)


if __name__ == "__main__":
    for named in map(Path, sys.argv[1:] or NOTEBOOKS):
        execute(whole := nbformat.read(named, 4), named.parent)
        nbformat.write(whole, named)
        print(named.name)
