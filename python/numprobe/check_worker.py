"""``python -m numprobe.check_worker SETTINGS RUN OUTPUT TENSORS``, as the engine starts it."""

from __future__ import annotations

import importlib
import importlib.util
import json
import re
import socket
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from numprobe import _native
from numprobe.gradients import leaves
from numprobe.msprobe.functions import mindspore_function, pytorch_function
from numprobe.replay.kernels import CannotReplay, HostTensor, Kernels
from numprobe.replay.references import references_in
from numprobe.replay.script import write_script
from numprobe.replay.trial import Trial


class Worker:
    def __init__(self, settings: dict[str, Any], run: str, output: str, tensors: str) -> None:
        package = "mindspore" if settings["framework"] == "mindspore" else "torch"
        adapter = importlib.import_module(f"numprobe.{package}.replay")
        find = mindspore_function if package == "mindspore" else pytorch_function
        self._kernels: Kernels = adapter.make_kernels(settings["device"], settings["workers"], find)
        names = settings["imports"]
        self._imports = [str(Path(n).absolute()) if n.endswith(".py") else n for n in names]
        with self._kernels.loading():
            self._modules = [*map(_load, self._imports)]
        self._references = references_in(self._modules)
        for name in self._references:
            if not self._kernels.knows(name):
                raise ValueError(f"There is a reference for {name!r}, and no such operator.")
        self._case = _native.Replayer(run, settings["seed"], settings["with_figures"])
        self._settings = settings
        self._run = Path(run) if Path(run).is_dir() else Path(run).parent
        self._output = Path(output)
        self._tensors = Path(tensors) if tensors else None

    def answer(self, task: str, still_working: Callable[[], None]) -> str:
        self._case.open(task)
        if self._case.graph:
            return self._answer_for_region(task, still_working)
        trial = Trial(self._case, self._kernels, self._references)
        skipped, script = "", ""
        try:
            if self._settings["runs"]:
                trial.run()
        except CannotReplay as obstacle:
            skipped = str(obstacle)
        if trial.flaw or (self._settings["always_writes"] and not skipped):
            script = self._script(lambda: self._write(task, trial))
        return self._case.outcome(skipped, script, trial.is_own_reference)

    def _answer_for_region(self, task: str, still_working: Callable[[], None]) -> str:
        if not self._settings["runs"]:
            return self._case.outcome("", "", False)
        regions = importlib.import_module("numprobe.torch.compiled.trial")
        try:
            trial = regions.RegionTrial(
                self._case, self._run, self._kernels, self._references, still_working
            )
            trial.run()
        except CannotReplay as obstacle:
            return self._case.outcome(str(obstacle), "", False)
        script = ""
        if trial.mismatch is not None:
            script = self._script(
                lambda: trial.write_script(
                    self._folder(task), self._imports, bool(self._references)
                )
            )
        return self._case.outcome("", script, trial.is_own_reference)

    def _script(self, write: Callable[[], Path]) -> str:
        try:
            return str(write())
        except Exception as error:
            print(f"numprobe: warning: no script for {self._case.name}: {error!r}", file=sys.stderr)
            return ""

    def _folder(self, task: str) -> Path:
        rank, step, number = task.split()
        name = re.sub(r"[^\w.]", "_", self._case.name)[:80]
        return self._output / f"{name}-step{step}-rank{rank}-call{number}"

    def _write(self, task: str, trial: Trial) -> Path:
        case, kernels, call = self._case, self._kernels, trial.call()
        label, reason = trial.flaw or (next(iter(trial.reference), ""), "")
        if self._tensors is not None:
            self._save_tensors(self._tensors, trial, [call.args, call.kwargs, call.gradients])
        expected, label = None, label.partition(" ")[0]
        if label in trial.reference:
            place = [*trial.reference].index(label)
            expected = place, trial.reference[label], case.script_limit
        if not trial.flaw and (golden := self._settings["golden"]):
            memory = bytearray(Path(golden["file"]).read_bytes())
            flat = kernels.tensor(HostTensor(memory, golden["dtype"], [golden["count"]], [1]), True)
            expected = golden["result"], flat, golden["limit"]
            reason = "Its result is held against the golden run's."
        remark = f"{case.name}, called at {case.source or 'an unknown line'}. {reason}"
        folder = self._folder(task)
        return write_script(
            folder, kernels, call, remark, self._imports, expected, bool(self._references)
        )

    def _save_tensors(self, folder: Path, trial: Trial, inputs: object) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        sides = {"input": inputs, "output.bench": trial.reference, "output.device": trial.results}
        entry = self._case.entry.replace("/", "_")
        for side, values in sides.items():
            tensors = (value for _, value in leaves(values) if self._kernels.is_tensor(value))
            for position, tensor in enumerate(tensors):
                self._kernels.save_one(folder / f"{entry}.{side}.{position}", tensor)


def _load(name: str) -> ModuleType:
    spec = name.endswith(".py") and importlib.util.spec_from_file_location(Path(name).stem, name)
    if not spec or spec.loader is None:
        return importlib.import_module(name)
    sys.path.insert(0, str(Path(name).parent))
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def main(settings: str, run: str, output: str, tensors: str) -> None:
    with socket.socket(fileno=_native.WORKER_SOCKET) as engine:
        try:
            worker = Worker(json.loads(settings), run, output, tensors)
        except Exception as error:
            cause = " ".join(f"{type(error).__name__}: {error}".split())[:500]
            engine.sendall(f"The worker in {sys.executable} did not start. {cause}\n".encode())
            return
        engine.sendall(b"ready\n")
        for task in engine.makefile():
            try:
                line = worker.answer(task.strip(), lambda: engine.sendall(b"working\n"))
            except ValueError as error:  # The engine could not read the case.
                line = json.dumps({"task": task.strip(), "skipped": str(error)}) + "\n"
            engine.sendall(line.encode())


if __name__ == "__main__":
    main(*sys.argv[1:])
