"""Other Python processes, which can import the modules beside this one."""

import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent


def python(*arguments):
    return ["env", "-C", str(HERE), sys.executable, *map(str, arguments)]


def python_outputs(*commands):
    """Runs them side by side."""
    pipe = subprocess.PIPE
    started = [subprocess.Popen(python(*c), stdout=pipe, stderr=pipe, text=True) for c in commands]
    outputs = [process.communicate(timeout=240) for process in started]
    for process, (_, errors) in zip(started, outputs, strict=True):
        assert process.returncode == 0, errors
    return [output for output, _ in outputs]
