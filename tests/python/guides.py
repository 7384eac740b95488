"""Runs the commands in the guides' console blocks. As a script, it rewrites their output."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from command import PROGRAM

ROOT = Path(__file__).parents[2]
GUIDES = sorted((ROOT / "docs/guides").glob("*.md"))
#: A command, and what it prints.
COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ |```).*\n)*)", re.MULTILINE)


def output_of(command, folder):
    # Where it finds one of the last two, pytest repeats each failure in full.
    words, settings = shlex.split(command), {"COLUMNS": "100", "CI": "", "BUILD_NUMBER": ""}
    while "=" in words[0]:
        settings |= [words.pop(0).split("=")]
    python = ROOT / ".venv-mindspore/bin/python" if "_mindspore.py" in command else sys.executable
    programs = {"numprobe": [PROGRAM], "python": [python], "pytest": [python, "-m", "pytest"]}
    arguments = [python if word == "python" else word for word in words[1:]]
    done = subprocess.run(
        [*programs[words[0]], *arguments],
        cwd=folder,
        env=os.environ | settings,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 or (done.returncode == 1 and done.stdout), done.stderr
    assert "Traceback" not in done.stderr and "numprobe: warning" not in done.stderr, done.stderr
    text = re.sub(r"/tmp/pytest-of-\w+/pytest-\d+", "/tmp/pytest", done.stdout)
    return text.replace(f"{folder}/", "")


def with_fresh_output(guide, folder):
    shutil.copytree(ROOT / "examples", folder / "examples", ignore=shutil.ignore_patterns("golden"))
    return COMMAND.sub(lambda one: f"$ {one[1]}\n{output_of(one[1], folder)}", guide.read_text())


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:] or GUIDES):
        with tempfile.TemporaryDirectory() as scratch:
            path.write_text(with_fresh_output(path, Path(scratch)))
