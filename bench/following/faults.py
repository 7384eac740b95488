"""Faults of 2% in bfloat16, one and three at a time, on many architectures."""

from __future__ import annotations

import copy
import random
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
import transformers
from torch import Tensor, nn

import numprobe
from bench.architectures.models import Architecture
from bench.architectures.training import train
from bench.kernels import Call, Kernels, Survey, ordinary

_SIZE, _LAYERS = 0.02, 6
_SINGLES, _TRIPLES = 4, 3
_HEALTHY = ("bfloat16", "autocast", "other kernels", "checkpointing")


class Trial(NamedTuple):
    architecture: str
    #: "forward", "backward", "inner", "three" or "healthy".
    kind: str
    is_right: bool
    #: Of the modules that were blamed, those that have no fault.
    innocents: int
    report: str


class _Faults(Kernels):
    """Each call's result is 2% off: by a factor, or by noise in proportion to each element."""

    def __init__(self, model: nn.Module, is_noise: dict[Call, bool]) -> None:
        super().__init__(model)
        self._is_noise = is_noise

    def visit(self, call: Call, output: Tensor) -> None:
        if call in self._is_noise:
            error = ordinary(output)
            if self._is_noise[call]:
                chance = torch.Generator().manual_seed(call.occurrence)
                error *= torch.randint(2, error.shape, generator=chance) * 2 - 1
            output.copy_(output.double() + _SIZE * error)


class _Trials:
    def __init__(self, architecture: Architecture, seed: int, folder: Path) -> None:
        self._name = architecture.name
        self._chance = random.Random(f"{architecture.name} {seed}")
        self._golden = folder / f"{architecture.name}.{seed}" / "golden"
        self._model = architecture.with_layers(_LAYERS).build(seed)
        self._batches = [architecture.batch(2 * seed + step) for step in range(2)]
        train(copy.deepcopy(self._model), self._batches, folder=self._golden, for_follow=True)

    def _follow(self, kind: str, label: str, setting: str, calls: Sequence[Call] = ()) -> Trial:
        model, folder = copy.deepcopy(self._model), self._golden.with_name(label)
        is_noise = {call: self._chance.random() < 0.5 for call in calls}
        faults = _Faults(model, is_noise) if calls else None
        batches = self._batches[: 1 if calls else 2]
        train(model, batches, setting, faults, folder, follow=self._golden)
        result = numprobe.compare(self._golden, folder)
        # A module may stand under several paths.
        modules = dict(model.named_modules(remove_duplicate=False))
        blamed = {modules.get(culprit.module) for culprit in result.culprits}
        faulty = {modules[call.module] for call in calls}
        is_right = faulty <= blamed if calls else result.verdict in ("identical", "equivalent")
        report = f"{folder}: {is_noise}\n{result}"
        return Trial(self._name, kind, is_right, len(blamed - faulty), report)

    def healthy(self) -> Iterator[Trial]:
        for setting in _HEALTHY:
            if setting != "checkpointing" or self._model.supports_gradient_checkpointing:
                yield self._follow("healthy", setting, setting)

    def faulty(self) -> Iterator[Trial]:
        survey = Survey(model := copy.deepcopy(self._model))
        train(model, self._batches[:1], "bfloat16", survey)
        # Wrong counts of tokens would make experts read memory that nothing wrote.
        calls = [call for call in survey.calls if call.op != "aten.histc"]
        # The last of a module's calls makes what it hands on.
        last = [*{(call.phase, call.module): call for call in calls}.values()]
        for kind in ("forward", "backward", "inner"):
            among = calls if kind == "inner" else [call for call in last if call.phase == kind]
            for number, call in enumerate(self._chance.sample(among, _SINGLES)):
                yield self._follow(kind, f"{kind} {number}", "bfloat16", [call])
        for number in range(_TRIPLES):
            by_module = {call.module: call for call in self._chance.sample(last, 6)}
            yield self._follow("three", f"three {number}", "bfloat16", [*by_module.values()][:3])


def run_trials(architecture: Architecture, seed: int, folder: Path) -> list[Trial]:
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    with warnings.catch_warnings(action="ignore"):
        trials = _Trials(architecture, seed, folder)
        return [*trials.healthy(), *trials.faulty()]
