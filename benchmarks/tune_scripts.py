"""Holds `feedbench tune -- python SCRIPT` to its promise, and to a fix made by hand.

    python benchmarks/tune_scripts.py [--photos FOLDER] [--repeats N] [SCRIPT...]

A script must time its own loop, and print "loop 1.23 s" or "in 1.23 s". The patch is applied to a
copy, and fresh runs of both give the true gain. If the script takes `--fixed`, which removes its
fault, that is timed too. `--photos` adds an ImageFolder script on that folder.
"""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from targets import Targets

WITHIN, OF_FIXED = 0.15, 0.8
PHOTO_SCRIPT = Path(__file__).parent / "setups" / "photo_folder.py"


def loop_s(script, *arguments):
    with tempfile.TemporaryDirectory() as home:  # so that a cache starts empty
        printed = subprocess.check_output(
            [sys.executable, script, *arguments],
            env=os.environ | {"FEEDBENCH_HOME": home},
            text=True,
        )
    return float(re.findall(r"(?:loop|in) ([\d.]+) s", printed)[-1])


def copy_of(script, folder):
    """Copies a script among links to its neighbours and its folder's, which it may read."""
    (beside := folder / script.parent.name).mkdir()
    for real, mirror in ((script.parent.parent, folder), (script.parent, beside)):
        for each in real.iterdir():
            if each not in (script, script.parent):
                (mirror / each.name).symlink_to(each)
    return Path(shutil.copyfile(script, beside / script.name))


def tuned(script, arguments, folder):
    saved = folder / "tuned.json"
    tune = [sys.executable, "-m", "feedbench", "tune", "--json", saved]
    subprocess.run(
        [*tune, "--", sys.executable, script, *arguments], capture_output=True, check=True
    )
    return json.loads(saved.read_text())


def judge(script, arguments, repeats, targets):
    with tempfile.TemporaryDirectory() as name:
        edited = copy_of(script, Path(name))
        result = tuned(edited, arguments, Path(name))
        promised, choice = result["gain"], result["choice"]
        if choice["code"]:
            patch = ["patch", "-s", "-p1", "-d", choice["folder"]]
            subprocess.run(patch, input=choice["code"], text=True, check=True)
        commands = {"own": [script], "edited": [edited]}
        if "--fixed" in script.read_text():
            commands["fixed"] = [script, "--fixed"]
        rounds = [
            {key: loop_s(*command, *arguments) for key, command in commands.items()}
            for _ in range(repeats)
        ]
    seconds = {key: statistics.median(each[key] for each in rounds) for key in commands}
    true, run = seconds["own"] / seconds["edited"], result["run"]
    print(f"{script.name}: {choice['name']}, from {run['runs']} runs in {run['elapsed_s']:.0f} s")
    error = promised / true - 1
    figure = f"{promised:.2f} against {true:.2f}, {error:+.0%}"
    targets.report("  the promised gain, against a fresh run", figure, abs(error) <= WITHIN)
    if "fixed" in seconds:
        fixed = seconds["own"] / seconds["fixed"]
        figure = f"{true:.2f} of {fixed:.2f}, {true / fixed:.0%}"
        is_met = promised > 1 and true >= OF_FIXED * fixed
        targets.report("  the true gain, against that of --fixed", figure, is_met)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("scripts", nargs="*", type=Path)
    parser.add_argument("--photos", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    given, targets = parser.parse_args(), Targets()
    if not given.scripts and not given.photos:
        parser.error("Give scripts, or --photos.")
    for script in given.scripts:
        judge(script.resolve(), [], given.repeats, targets)
    if given.photos:
        judge(PHOTO_SCRIPT.resolve(), [given.photos.resolve()], given.repeats, targets)
    targets.exit()


if __name__ == "__main__":
    main()
