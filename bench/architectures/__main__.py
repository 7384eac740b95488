"""Score numprobe on many architectures. Exits 1 if the held-out ones miss a goal."""

from __future__ import annotations

import argparse
import dataclasses
import json
import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from bench.architectures.models import HELD_OUT, TUNED
from bench.architectures.training import PLAIN_SETTINGS
from bench.architectures.trials import Trial, run_trials


class Figure(NamedTuple):
    """Of the trials `among`, a share of at most `goal` may be `wrong`."""

    title: str
    among: Callable[[Trial], bool]
    wrong: Callable[[Trial], bool]
    goal: float


def _faults_in(setting: str) -> Callable[[Trial], bool]:
    return lambda trial: bool(trial.fault) and trial.setting == setting


def _passes(trial: Trial) -> bool:
    return trial.verdict in ("identical", "equivalent")


_FIGURES = (
    Figure("float32 faults that pass", _faults_in("other kernels"), _passes, 0),
    Figure("bfloat16 faults that pass", _faults_in("bfloat16"), _passes, 0.01),
    Figure(
        "float32 faults not placed", _faults_in("other kernels"), lambda t: not t.is_placed, 0.01
    ),
    Figure("bfloat16 faults not placed", _faults_in("bfloat16"), lambda t: not t.is_placed, 0.05),
    Figure("Healthy runs blamed", lambda t: not t.fault, lambda t: t.verdict == "diverged", 0.005),
    Figure(
        "Healthy runs `incomparable`",
        lambda t: not t.fault,
        lambda t: t.verdict == "incomparable",
        0.05,
    ),
    Figure(
        "The same in plain float32",
        lambda t: not t.fault and t.setting in PLAIN_SETTINGS,
        lambda t: t.verdict == "incomparable",
        0,
    ),
)


def _report(trials: list[Trial]) -> bool:
    for trial in trials:
        if not (trial.is_placed if trial.fault else _passes(trial)):
            what = f"{trial.fault} at {trial.place}" if trial.fault else "healthy"
            print(
                f"{trial.architecture}, seed {trial.seed}, {trial.setting}, {what}\n{trial.report}"
            )
    print("| | Held out | Tuned on | Goal |\n| --- | --- | --- | --- |")
    is_met = True
    for figure in _FIGURES:
        cells = []
        for half in (HELD_OUT, TUNED):
            names = {architecture.name for architecture in half}
            counted = [one for one in trials if one.architecture in names and figure.among(one)]
            wrong = sum(map(figure.wrong, counted))
            cells.append(f"{wrong} of {len(counted)}")
            is_met &= half is TUNED or wrong <= figure.goal * len(counted)
        print(f"| {figure.title} | {' | '.join(cells)} | {figure.goal:.1%} |")
    return is_met


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.architectures", description=__doc__)
    add = parser.add_argument
    add("--seeds", type=int, nargs="+", default=[12, 13], metavar="N", help="default: 12 13")
    add("--only", nargs="+", metavar="NAME", help="architectures, or 'tuned' or 'held-out'")
    add("--keep", type=Path, metavar="DIR", help="keep the runs here")
    add("--json", type=Path, metavar="FILE", help="write every trial to this file")
    options = parser.parse_args()
    chosen = [
        architecture
        for name, half in (("tuned", TUNED), ("held-out", HELD_OUT))
        for architecture in half
        if options.only is None or {name, architecture.name} & {*options.only}
    ]
    if not chosen:
        parser.error(f"no architecture is called {' or '.join(options.only)}")
    with (
        tempfile.TemporaryDirectory() as scratch,
        multiprocessing.get_context("spawn").Pool(len(os.sched_getaffinity(0))) as pool,
    ):
        folder = options.keep or Path(scratch)
        jobs = [(architecture, seed, folder) for architecture in chosen for seed in options.seeds]
        trials = [trial for some in pool.starmap(run_trials, jobs, chunksize=1) for trial in some]
    if options.json:
        options.json.write_text(json.dumps([*map(dataclasses.asdict, trials)], indent=1))
    return 0 if _report(trials) else 1


if __name__ == "__main__":
    sys.exit(main())
