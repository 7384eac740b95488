"""``python -m msprobe.core.monitor.anomaly_processor``: the earliest anomalies of all ranks."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

__all__ = ["main"]

#: Forward, backward, the optimizer. Any other sheet comes before them.
_PHASES = {
    "actv": 0,
    **dict.fromkeys(["actv_grad", "grad_unreduced", "grad_reduced", "acc_grad"], 1),
    **dict.fromkeys(["exp_avg", "exp_avg_sq"], 2),
}


def _time_of(anomaly: Mapping[str, Any]) -> tuple[int, ...]:
    phase = _PHASES.get(anomaly["tag_name"].rpartition("/")[2], -1)
    way = 1 if phase == 0 else -1  # Backward goes through the pipeline from its end.
    stages = way * anomaly["vpp_stage"], way * anomaly["pp_stage"]
    return anomaly["step"], anomaly["micro_step"], phase, *stages, anomaly["call_id"]


def _earliest(folder: Path, count: int, steps: Sequence[int]) -> dict[str, Any]:
    if not folder.is_dir():
        raise ValueError(f"{folder} is no folder. A monitor makes it when it finds an anomaly.")
    found = []
    for file in sorted(folder.glob("*/anomaly.json")):
        try:
            anomalies = json.loads(file.read_text(encoding="utf-8-sig"))
            found += [(_time_of(one), key, one) for key, one in anomalies.items()]
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{file} is no list of a monitor's anomalies: {error!r}") from None
    chosen = [item for item in found if not steps or item[2]["step"] in steps]
    return {key: one for _, key, one in sorted(chosen, key=lambda item: item[0])[:count]}


def main() -> None:
    parser = argparse.ArgumentParser(prog="anomaly_processor", description=__doc__)
    parser.add_argument("-d", "--data_path", type=Path, required=True, help="anomaly_detected")
    parser.add_argument("-o", "--out_path", type=Path, help="for anomaly_analyse.json")
    parser.add_argument("-k", "--topk", type=int, default=8, help="how many")
    parser.add_argument("-s", "--step", type=json.loads, default=[], help="such as [3,4]")
    given = parser.parse_args()
    if given.topk < 1 or not isinstance(given.step, list):
        parser.error("--topk takes a number from 1, and --step a list such as [3,4].")
    try:
        earliest = _earliest(given.data_path, given.topk, given.step)
        folder = given.out_path or given.data_path
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "anomaly_analyse.json").write_text(json.dumps(earliest, indent=1), "utf-8")
    except (OSError, ValueError) as error:
        sys.exit(f"numprobe: {error}")
    for key, anomaly in earliest.items():
        print(anomaly.get("message", key))


if __name__ == "__main__":
    main()
