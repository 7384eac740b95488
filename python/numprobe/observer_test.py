"""Tries a shim that has just been built: its trace must be that of the dispatch mode."""

from __future__ import annotations

import os
import sys
from pathlib import Path

import torch

from numprobe.analysis import compare
from numprobe.recording import record
from numprobe.torch.observer.build import SETTING, load_shim


def main(library: str, folder: str) -> None:
    if load_shim(library) is None:
        sys.exit(1)
    layers = torch.nn.Linear(8, 8), torch.nn.ReLU(inplace=True), torch.nn.LayerNorm(8)
    model, x = torch.nn.Sequential(*layers), torch.randn(4, 8)
    runs = Path(folder, "mode"), Path(folder, "observer")
    for run, setting in zip(runs, ("off", library)):
        os.environ[SETTING] = setting
        model.zero_grad()
        with record(run, model), torch.autocast("cpu"):
            torch.cat([model(x), x]).float().mul(2).square().sum().backward()
    result = compare(*runs)
    trace = (runs[1] / "rank0.trace").read_bytes()
    if result.verdict != "identical" or b"aten.mm" not in trace or b"not recorded" in trace:
        sys.exit(f"The observer's trace is not that of the dispatch mode.\n{result}")


if __name__ == "__main__":
    main(*sys.argv[1:])
