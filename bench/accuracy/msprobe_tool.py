"""Records and judges with msprobe, at its most detailed setting short of whole tensors.

Its culprit is the module of the first ``error`` row of ``msprobe compare``, or of the first call
that ``msprobe overflow_check`` reports.
"""

from __future__ import annotations

import csv
import io
import json
import re
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from dataclasses import asdict
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

from torch import nn

from bench.accuracy.answers import Finding
from bench.accuracy.jobs import Job, jobs_of
from bench.accuracy.workload import Run

_MODULE_CALL = re.compile(r"Module\.(?P<path>.+)\.\w+\.(?:forward|backward|parameters_grad)\b")
_API_CALL = re.compile(r"(?P<call>\w+\.\w+\.\d+)\.(?:forward|backward)")
_WRAPPER = re.compile(r"^(?:module|_orig_mod)(?:\.|$)")


def preload(action: str) -> None:
    """Import once what every forked job needs."""
    import_module("msprobe.pytorch")
    if action == "analyse":
        _entry_point()


class _Steps:
    def __init__(self, debugger: Any, model: nn.Module) -> None:
        self._debugger = debugger
        self._model = model
        debugger.start(model)

    def step(self) -> None:
        self._debugger.stop()
        self._debugger.step()
        self._debugger.start(self._model)


@contextmanager
def record(path: Path, model: nn.Module) -> Iterator[Run]:
    from msprobe.pytorch import PrecisionDebugger

    settings = {"task": "statistics", "level": "mix", "risk_level": "ALL", "dump_path": str(path)}
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        # PyTorch warns of msprobe's module hooks in every step.
        warnings.filterwarnings("ignore", "Full backward hook is firing")
        config = Path(scratch) / "config.json"
        config.write_text(json.dumps(settings))
        debugger = PrecisionDebugger(config_path=str(config))
        yield _Steps(debugger, model)
        debugger.stop()


def _finding_file(target: Job) -> Path:
    return target.folder / "msprobe.finding.json"


def is_analysed(target: Job) -> bool:
    return _finding_file(target).exists()


def finding(target: Job) -> Finding:
    return Finding(**json.loads(_finding_file(target).read_text()))


def analyse(target: Job) -> None:
    runs = [job.run for job in jobs_of(target.trial, target.tool, target.root)]
    result = _compare(*runs) if len(runs) == 2 else _check_overflow(*runs)
    _finding_file(target).write_text(json.dumps(asdict(result)))


def _entry_point() -> Any:
    return metadata.entry_points(group="console_scripts")["msprobe"].load()


def _run_command(*arguments: object) -> None:
    sys.argv = ["msprobe", *map(str, arguments)]
    try:
        # Its banner and progress bars would bury the report.
        with redirect_stderr(io.StringIO()):
            _entry_point()()
    except SystemExit as end:
        if end.code:
            raise RuntimeError(f"{' '.join(sys.argv)} exited with {end.code}") from end


def _steps(run: Path) -> list[Path]:
    # Recording starts again after the last step, which leaves a step without calls.
    return sorted(run.glob("step*"))[:-1]


def _compare(golden: Path, target: Path) -> Finding:
    for step in _steps(target):
        goldens = sorted((golden / step.name).glob("*/dump.json"))
        pairs = zip(goldens, sorted(step.glob("*/dump.json")), strict=True)
        for rank, (golden_dump, dump) in enumerate(pairs):
            with tempfile.TemporaryDirectory() as output:
                _run_command("compare", "-tp", dump, "-gp", golden_dump, "-o", output)
                with next(Path(output).glob("*.csv")).open(encoding="utf-8-sig") as table:
                    row = next((r for r in csv.DictReader(table) if r["Result"] == "error"), None)
            if row is not None:
                return _blame("diverged", row["NPU Name"], dump.parent, rank, row["Err_message"])
    return Finding("equivalent")


def _check_overflow(run: Path) -> Finding:
    for step in _steps(run):
        # The command reads only folders that are named after a rank.
        for process in step.glob("proc*"):
            process.rename(step / "rank0")
        with tempfile.TemporaryDirectory() as output:
            _run_command("overflow_check", "-i", step, "-o", output)
            for report in Path(output).glob("anomaly_analyze_*.json"):
                label, calls = next(iter(json.loads(report.read_text()).items()))
                rank = int(label.removeprefix("rank_"))
                return _blame("found", calls[0]["op_name"], step / f"rank{rank}", rank, "")
    return Finding("clean")


def _blame(verdict: str, name: str, dump_folder: Path, rank: int, reason: str) -> Finding:
    owner = name
    if api := _API_CALL.match(name):
        parents = json.loads((dump_folder / "construct.json").read_text())
        owner = parents.get(f"{api['call']}.forward") or ""
    phase = "backward" if re.search(r"\.(backward|parameters_grad)\b", name) else "forward"
    module = _MODULE_CALL.match(owner)
    return Finding(
        verdict,
        module=_WRAPPER.sub("", module["path"]) if module else "",
        phase="optimizer" if owner == "optimizer" else phase,
        op=name,
        rank=rank,
        reason=reason,
    )
