"""What msprobe's interface and its compare command cost, with numprobe behind them and without."""

from __future__ import annotations

import statistics
import subprocess
import sys
from pathlib import Path

from bench.speed.workloads import seconds

PROGRAM = Path(sys.executable).with_name("numprobe")


def run_worker(python: Path | None, *arguments: object) -> float:
    """The slowdown under the msprobe of that interpreter, or without one under numprobe."""
    launcher = [python] if python else [PROGRAM, "run", "--as-msprobe", "--", sys.executable]
    command = [*launcher, "-m", "bench.speed.msprobe_worker", *arguments]
    output = subprocess.run([*map(str, command)], check=True, capture_output=True, text=True).stdout
    return next(float(line) for line in output.splitlines() if line.replace(".", "").isdecimal())


def compare_seconds(python: Path | None, golden: Path, target: Path, output: Path) -> float:
    """Of the whole process, on the first step of two dumps, to a CSV file."""
    entry = "import importlib.metadata as m; m.entry_points(name='msprobe')['msprobe'].load()()"
    program = [python, "-c", entry] if python else [PROGRAM, "msprobe"]
    files = [next((dump / "step0").rglob("dump.json")) for dump in (golden, target)]
    command = [*program, "compare", "-gp", files[0], "-tp", files[1], "-o", output]
    times = [
        seconds(lambda: subprocess.run([*map(str, command)], check=True, capture_output=True))
        for _ in range(1 if python else 5)
    ]
    if not any(output.glob("compare_result*")):
        raise RuntimeError(f"{command} wrote no result")
    return statistics.median(times)
