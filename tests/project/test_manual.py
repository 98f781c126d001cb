"""The README and docs/ are true as far as a program can tell: examples run, and links lead on."""

import json
import re
import shlex
import shutil
import sys
from functools import cache
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

import nsight_files
import pytest
import shards
import trace_files
from markdown_it import MarkdownIt
from paths import CACHES, RESULTS, ROOT
from typer.testing import CliRunner

import feedbench as fb
from feedbench.cli import app

README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]

# Where a shell would take it as the program, or Python as the module, and not as a folder's name.
AS_PROGRAM = r"(?:^|&&|[|;]|\bexec |run: )[\s$]*(?:\w+=\S+ )*(?:\S*/)?"
COMMAND = re.compile(rf"(?:{AS_PROGRAM}|-m )feedbench (.+)")
MAKE_RUN = re.compile(r'make run ARGS="(.*?)"')

# A command reaches one of these once it has checked its options and read its data. What follows
# takes minutes, or needs a network or a training script, and has tests of its own.
LONG_WORK = [
    "commands.compare.run.Comparison.__init__",
    "commands.ceiling.run.CeilingRun.__init__",
    "commands.tune.run.Tuner.__init__",
    "commands.tune.script.run.ScriptTuner.__init__",
    "commands.profile.run.profiled",
    "commands.data.get.download.get",
]
# What a Python example prints if it makes one of these calls.
PRINTED = {
    "fb.measure(": "% idle",
    "fb.tune(": "DataLoader(",
    "fb.define_workload(": "checked on a linear one",
}


class Accepted(Exception):
    pass


@cache
def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def blocks():
    for page in PAGES:
        yield from ((page, token) for token in tokens(page) if token.type == "fence")


def python_examples():
    for page, block in blocks():
        if block.info == "python":
            # The blank lines make a traceback show the page's own line numbers.
            code = "\n" * (block.map[0] + 1) + block.content
            yield pytest.param(page, code, id=f"{page.name}:{block.map[0] + 1}")


def commands_in(script):
    for line in script.replace("\\\n", " ").splitlines():
        yield from (["compare", *shlex.split(arguments)] for arguments in MAKE_RUN.findall(line))
        if found := COMMAND.search(line):
            ends_a_quoted_script = line.endswith("'") and line.count("'") % 2
            words = shlex.split(found[1][:-1] if ends_a_quoted_script else found[1], comments=True)
            end = next((n for n, word in enumerate(words) if re.match(r"2?[|&;>]", word)), None)
            yield words[:end]
            if end and ">" not in words[end]:
                yield from commands_in(shlex.join(words[end + 1 :]))


def shell_examples():
    scripts = (block.content for _, block in blocks() if block.info != "python")
    return sorted({shlex.join(words) for script in scripts for words in commands_in(script)})


def links(page):
    inline = [child for token in tokens(page) for child in token.children or []]
    return [target for child in inline if (target := child.attrGet("href") or child.attrGet("src"))]


def anchors(page):
    """As GitHub makes them."""
    parsed, found = tokens(page), []
    for opening, heading in pairwise(parsed):
        if opening.type == "heading_open":
            text = "".join(child.content for child in heading.children)
            found.append(re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-"))
    return {f"{a}-{n}" if (n := found[:at].count(a)) else a for at, a in enumerate(found)}


def is_broken(page, link):
    address = urlsplit(link)
    if address.scheme:
        return False
    target = page.parent / unquote(address.path) if address.path else page
    return not target.exists() or bool(address.fragment and address.fragment not in anchors(target))


@pytest.fixture(scope="session")
def stand_ins(tmp_path_factory, photos, digits, clips):
    """Small real files, under the names that the examples give to a user's."""
    folder = tmp_path_factory.mktemp("stand-ins")
    linked = {"photos": photos, "imagenet": photos, "mnist": digits, "for-tf": sys.prefix}
    for name, target in (linked | {"pipelines": ROOT / "pipelines"}).items():
        (folder / name).symlink_to(target)
    shutil.copy(ROOT / "pipelines" / "own_builder.py", folder / "my_input.py")
    own_workload = (ROOT / "pipelines" / "own_workload.py").read_text()
    (folder / "my_work.py").write_text(f"{own_workload}\nmake = sensors\n")
    manifest = [f"{clip},a few words" for clip in sorted(clips.rglob("*.wav"))]
    (folder / "train.csv").write_text("\n".join(["wav_filename,transcript", *manifest]))
    reviews = [f"this is review number {n},{1 + n % 5}" for n in range(40)]
    (folder / "reviews.csv").write_text("\n".join(["review,stars", *reviews]))

    (folder / "shards").mkdir()
    shards.write_tars(folder / "shards", 20, in_a_shard=5)

    trace_files.write(folder / "trace.json.gz", trace_files.training([30, 30, 30]))
    nsight_files.export(folder / "report.sqlite", nsight_files.training([30, 30, 30]))
    trace_files.ranks_in_lock_step(folder / "traces-of-all-ranks", [[5, 5, 5], [50, 50, 50]])
    shutil.copytree(folder / "traces-of-all-ranks", folder / "tensorflow-logdir")
    (folder / "cache").mkdir()
    for file in (CACHES / "format-1").glob("*/*/cache.*"):
        shutil.copy(file, folder / "cache" / file.name.replace("cache", "train"))

    shutil.copy(RESULTS / "schema-1.json", folder / "result.json")
    ceiling = json.loads((RESULTS / "schema-1-ceiling.json").read_text())
    ceiling["rows"][0] |= {"workload": "resnet50", "input_shape": [224, 224, 3]}
    (folder / "step.json").write_text(json.dumps(ceiling))
    return folder


@pytest.fixture
def as_a_user(stand_ins, tmp_path, home, monkeypatch):
    """In a folder with those files, and with caches of its own to fill and clear."""
    monkeypatch.chdir(shutil.copytree(stand_ins, tmp_path / "project", symlinks=True))
    (own_home := tmp_path / "home").mkdir()
    (built_in := home / "data").mkdir(exist_ok=True)
    (own_home / "data").symlink_to(built_in)
    monkeypatch.setenv("FEEDBENCH_HOME", str(own_home))


@pytest.fixture
def problem_with(as_a_user, monkeypatch):
    """Runs a command up to any long work, and gives its output if it did not get that far."""

    def accept(*_, **__):
        raise Accepted

    for name in LONG_WORK:
        monkeypatch.setattr(f"feedbench.{name}", accept)
    # The examples mean the same on any machine: it has no GPU, and joins no other host.
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(
        "feedbench.commands.compare.cluster.launch.from_environment", lambda **_: None
    )

    def run(command):
        arguments = shlex.split(command.replace("--device cuda", "--device cpu"))
        for name in arguments if arguments[0] in ("report", "diff") else []:
            if name.endswith(".json") and not Path(name).exists():
                shutil.copy("result.json", name)
        try:
            ran = CliRunner().invoke(app, arguments, catch_exceptions=False)
        except Accepted:
            return None
        return ran.output if ran.exit_code else None

    return run


@pytest.mark.usefixtures("as_a_user", "warm_servers")
@pytest.mark.parametrize(("page", "code"), list(python_examples()))
def test_a_python_example_runs(page, code, capsys):
    exec(compile(code, page, "exec"), defined := {"__name__": "__main__"})
    for made in defined.values():  # these report a failure, and do not raise it
        if isinstance(made, fb.Result):
            assert {row.status for row in made.rows} == {"ok"}, made
        if isinstance(made, fb.Tuning):
            assert not [trial.failure for trial in made.trials if trial.failure], made
    defined.clear()  # so that its loaders' workers end
    printed = capsys.readouterr().out
    assert [text for call, text in PRINTED.items() if call in code and text not in printed] == []


@pytest.mark.parametrize("command", shell_examples())
def test_a_command_is_accepted(command, problem_with):
    assert problem_with(command) is None


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("compare --pipeline-list fast", "--pipeline-list"),
        ("compare --pipelines fastest", "fastest"),
        ("compare --pipelines fast:workers=2", "workers"),
        ("compare --data mnist/ --repeats 0", "repeats"),
        ("cache --data mnist/ --scenario before-repeat", "before-repeat"),
        ("ceiling --layout hwc", "hwc"),
        ("tune --max-idle 5", "5"),
        ("profile --max-steps 0 -- python train.py", "--max-steps"),
        ("trace reviews.csv", "reviews.csv"),
    ],
)
def test_a_wrong_command_would_be_noticed(command, named, problem_with):
    assert named in problem_with(command)


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("feedbench cache list   # why, it's here", ["cache list"]),
        ("A=1 env/bin/feedbench trace a > b && cd feedbench", ["trace a"]),
        ("feedbench cache list && feedbench cache clear", ["cache list", "cache clear"]),
        ("torchrun --nnodes 2 \\\n  -m feedbench compare --cold", ["compare --cold"]),
        ("bash -c '\n  exec feedbench compare --cold'", ["compare --cold"]),
        ('make run ARGS="--gpus 4"', ["compare --gpus 4"]),
        ("cd feedbench && make test", []),
    ],
)
def test_commands_are_found_in_a_script(script, expected):
    assert [" ".join(words) for words in commands_in(script)] == expected


def test_examples_and_broken_links_are_found():
    assert {"compare", "profile"} <= {command.split()[0] for command in shell_examples()}
    assert "library.md" in {example.values[0].name for example in python_examples()}
    assert all(any(call in example.values[1] for example in python_examples()) for call in PRINTED)
    assert "docs/findings.md" in links(README)
    assert is_broken(README, "docs/none.md") and is_broken(README, "docs/findings.md#none")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    assert [link for link in links(page) if is_broken(page, link)] == []


def test_every_page_is_in_the_readmes_table():
    listed = re.findall(r"^\| \[.+?\]\(docs/(.+?)\) \|", README.read_text(), re.M)
    assert sorted(listed) == [page.name for page in PAGES[1:]]
