"""What the tests of `profile` share."""

import json
import subprocess
import sys
import textwrap


def codes(result):
    findings = result["findings"] if isinstance(result, dict) else result.findings
    return {finding["code"] for finding in findings}


def finding(result, code):
    findings = result["findings"] if isinstance(result, dict) else result.findings
    found = [each for each in findings if each["code"] == code]
    assert found, f"no {code} in {result}"
    return found[0]


def script(folder, text, name="train.py"):
    (folder / name).write_text(textwrap.dedent(text))
    return folder / name


def profiled(folder, *command, options=(), prefix=(), **run):
    """The finished process and its result file."""
    saved = folder / "profile.json"
    feedbench = [*prefix, sys.executable, "-m", "feedbench", "profile", "--json", saved, *options]
    ran = subprocess.run(
        [*feedbench, "--", *command], capture_output=True, text=True, timeout=200, cwd=folder, **run
    )
    assert saved.exists(), ran.stderr
    return ran, json.loads(saved.read_text())
