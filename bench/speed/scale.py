"""What the analyses cost as calls, steps or ranks grow."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import torch

import numprobe
from bench.speed.drop_in import PROGRAM

SIZES = {"calls": 1_000_000, "steps": 1_000, "ranks": 1_024}
# A child's peak memory counts from its parent's, so a small process has to start the command.
_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e3)
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def _record(folder: Path, nudge: float, calls: int = 1_000, steps: int = 1, ranks: int = 1) -> None:
    for rank in range(ranks):
        start = torch.linspace(-1, 1, 64) * nudge + rank
        place = mock.patch.dict(os.environ, RANK=str(rank), WORLD_SIZE=str(ranks))
        with place, numprobe.record(folder) as run:
            for _ in range(steps):
                x = start
                for turn in range(calls // 5):
                    x = (x * 0.5).sin().add(turn % 5).roll(1).cos()
                run.step()


def cost_of(*arguments: object) -> Cost:
    command = [sys.executable, "-c", _MEASURE, str(PROGRAM), *map(str, arguments)]
    return min(Cost(*map(float, subprocess.check_output(command).split())) for _ in range(3))


def costs(folder: Path, what: str, size: int) -> dict[str, list[Cost]]:
    """Of each command, on a tenth of ``size`` and on all. The two runs are a rounding apart."""
    found: dict[str, list[Cost]] = {"compare": [], "nan": []}
    for count in (size // 10, size):
        _record(folder / "golden", 1, **{what: count})
        _record(folder / "target", 1 + 2**-23, **{what: count})
        found["compare"].append(cost_of("compare", folder / "golden", folder / "target"))
        found["nan"].append(cost_of("nan", folder / "target"))
        shutil.rmtree(folder)
    return found


def last_against_first(folder: Path, steps: int) -> float:
    _record(folder, 1, calls=100, steps=steps)
    first, last = (cost_of("compare", folder, folder, "--steps", n) for n in (0, steps - 1))
    return last.seconds / first.seconds
