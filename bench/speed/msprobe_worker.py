"""A script for msprobe: ``MODEL TASK FOLDER ROUNDS [nudged]``. Prints its slowdown."""

from __future__ import annotations

import json
import statistics
import sys
from pathlib import Path

from bench.speed.workloads import build, seconds


def main(name: str, task: str, folder: str, rounds: str, nudged: str = "") -> None:
    workload = build(name, bool(nudged))
    # msprobe patches PyTorch for good once it is constructed, so the plain steps come first.
    plain = [seconds(workload.step) for _ in range(int(rounds) + 1)][1:]

    from msprobe.pytorch import PrecisionDebugger

    config = Path(folder).with_suffix(".json")
    config.write_text(
        json.dumps({"task": task, "dump_path": folder, "level": "mix", "risk_level": "ALL"})
    )
    debugger = PrecisionDebugger(config_path=str(config))

    def recorded_step() -> None:
        debugger.start(workload.model)
        workload.step()
        debugger.stop()
        debugger.step()

    recorded = [seconds(recorded_step) for _ in range(int(rounds))]
    print(statistics.median(recorded) / statistics.median(plain))


if __name__ == "__main__":
    main(*sys.argv[1:])
