"""The healthy and the faulty runs of one architecture, and what numprobe says of each."""

from __future__ import annotations

import copy
import random
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
import transformers
from torch import nn

import numprobe
from bench.architectures.chips import DEFECTS, DefectiveKernel
from bench.architectures.mistakes import MISTAKES
from bench.architectures.models import Architecture
from bench.architectures.training import SETTINGS, Outcomes, times_the_noise, train
from bench.kernels import Call, Survey

#: The settings that get faults, and how many times the noise a fault must be to count.
LEAST_EFFECT = {"other kernels": 100, "bfloat16": 5}
_ATTEMPTS = 5


@dataclass(frozen=True)
class Trial:
    architecture: str
    seed: int
    setting: str
    #: Empty for a healthy run.
    fault: str
    #: Where the fault is. Any operator will do if it names none.
    place: Call | None
    verdict: str
    is_placed: bool
    report: str


class _Trials:
    def __init__(self, architecture: Architecture, seed: int, folder: Path) -> None:
        self._architecture = architecture
        self._seed = seed
        self._folder = folder / f"{architecture.name}.{seed}"
        self._model = architecture.build(seed)
        self._batches = [architecture.batch(2 * seed + step) for step in range(2)]
        self._golden = train(self._copy(), self._batches, folder=self._folder / "golden")

    def _copy(self) -> nn.Module:
        return copy.deepcopy(self._model)

    def _judge(self, setting: str, fault: str = "", place: Call | None = None) -> Trial:
        result = numprobe.compare(self._folder / "golden", self._folder / f"{setting}, {fault}")
        culprit = result.culprit
        # A module may stand under several paths.
        modules = dict(self._model.named_modules(remove_duplicate=False))
        is_placed = bool(
            place
            and culprit
            and modules.get(culprit.module) is modules[place.module]
            and culprit.phase == place.phase
            and place.op in ("", culprit.op)
        )
        name, verdict = self._architecture.name, result.verdict
        return Trial(name, self._seed, setting, fault, place, verdict, is_placed, str(result))

    def healthy(self) -> Iterator[Trial]:
        for setting in SETTINGS:
            if (setting == "sdpa" and not self._model._supports_sdpa) or (
                setting == "checkpointing" and not self._model.supports_gradient_checkpointing
            ):
                continue
            attention = "sdpa" if setting == "sdpa" else "eager"
            model = self._architecture.build(self._seed, attention)
            train(model, self._batches, setting, folder=self._folder / f"{setting}, ")
            yield self._judge(setting)

    def faulty(self, setting: str) -> Iterator[Trial]:
        survey = Survey(model := self._copy())
        healthy = train(model, self._batches[:1], setting, survey)
        for fault in (*DEFECTS, *MISTAKES):
            chance = random.Random(f"{self._architecture.name} {self._seed} {setting} {fault}")
            for place in self._places(fault, survey.calls, chance):
                try:
                    outcomes = self._train_with(fault, place, setting, None)
                except (TypeError, AttributeError, IndexError, RuntimeError):  # It cannot run so.
                    continue
                if times_the_noise(self._golden, healthy, outcomes) >= LEAST_EFFECT[setting]:
                    self._train_with(fault, place, setting, self._folder / f"{setting}, {fault}")
                    yield self._judge(setting, fault, place)
                    break

    def _places(self, fault: str, calls: list[Call], chance: random.Random) -> list[Call]:
        if fault in MISTAKES:
            mistake = MISTAKES[fault]
            paths = sorted({call.module for call in calls if call.phase == "forward"})
            paths = [path for path in paths if mistake.suits(self._model.get_submodule(path))]
            chance.shuffle(paths)
            return [Call(mistake.phase, path, "", 0) for path in paths[:_ATTEMPTS]]
        # Each operator is as likely as another, however rare. Wrong counts of tokens would make
        # experts read memory that nothing wrote.
        by_operator = defaultdict(list)
        for call in calls:
            if call.op != "aten.histc":
                by_operator[call.op].append(call)
        return [
            chance.choice(same) for same in chance.choices([*by_operator.values()], k=_ATTEMPTS)
        ]

    def _train_with(self, fault: str, place: Call, setting: str, folder: Path | None) -> Outcomes:
        model, kernels = self._copy(), None
        if fault in MISTAKES:
            MISTAKES[fault].make(model.get_submodule(place.module))
        else:
            kernels = DefectiveKernel(model, place, fault)
        return train(model, self._batches[: 2 if folder else 1], setting, kernels, folder)


def run_trials(architecture: Architecture, seed: int, folder: Path) -> list[Trial]:
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    with warnings.catch_warnings(action="ignore"):
        trials = _Trials(architecture, seed, folder)
        return [*trials.healthy(), *(one for s in LEAST_EFFECT for one in trials.faulty(s))]
