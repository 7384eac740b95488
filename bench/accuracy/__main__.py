"""Score numprobe on planted faults and harmless changes. Exits 1 if a goal is missed."""

from __future__ import annotations

import argparse
import json
import re
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.accuracy import launch, plan, report, scoring
from bench.accuracy.cases import Kind


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench.accuracy", description=__doc__)
    add = parser.add_argument
    add("--quick", action="store_true", help="each case once, with one seed and no download")
    add("--seeds", type=int, default=5, metavar="N", help="default: 5")
    add(
        "--only",
        default="",
        metavar="PATTERN",
        help="a regular expression to find in names such as 05-transposed-weight.llama.bf16.seed0",
    )
    add("--keep", type=Path, metavar="DIR", help="keep the runs here, and reuse those that are")
    add("--json", type=Path, metavar="FILE", help="write every outcome to this file")
    add("--msprobe", metavar="PYTHON", help="also score msprobe, which this interpreter has")
    add("--msprobe-seeds", type=int, default=1, metavar="N", help="default: 1, as it is slow")
    return parser


def _score(trials: list[plan.Trial], tool: str, python: str, root: Path) -> list[scoring.Outcome]:
    launch.record(trials, tool, python, root)
    if tool == "msprobe":
        launch.analyse_with_msprobe(trials, python, root)
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(lambda trial: scoring.judge(trial, tool, root), trials))


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    try:
        trials = plan.select(quick=options.quick, seeds=options.seeds, only=options.only)
    except re.error as error:
        parser.error(f"--only {options.only!r} is no regular expression: {error}")
    if not trials:
        parser.error(f"no trial matches --only {options.only!r} with --seeds {options.seeds}")
    if options.msprobe and not shutil.which(options.msprobe):
        parser.error(f"--msprobe {options.msprobe!r} is no program; name a Python interpreter")

    with tempfile.TemporaryDirectory() as scratch:
        root = (options.keep or Path(scratch)).resolve()
        ours = _score(trials, "numprobe", sys.executable, root)
        theirs = []
        if options.msprobe:
            shared = [
                trial
                for trial in trials
                if trial.seed < options.msprobe_seeds and trial.case.kind is not Kind.RANDOM
            ]
            # Not resolved: a virtual environment's interpreter is a link to one outside it.
            python = Path(shutil.which(options.msprobe) or "").absolute()
            theirs = _score(shared, "msprobe", str(python), root)
    print(report.markdown(ours, theirs))
    if options.json:
        options.json.write_text(json.dumps(report.as_json(ours, theirs), indent=1))
    return 0 if scoring.is_success(ours) else 1


if __name__ == "__main__":
    sys.exit(main())
