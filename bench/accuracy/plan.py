"""Expands the cases into trials, and says where the runs of each lie."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bench.accuracy.cases import CASES, Case, Kind

_RANDOM_DRAWS = {"llama": 8, "moe": 8, "resnet": 8, "gpt2": 1}
_QUICK_ARCHITECTURES = ("llama", "moe", "resnet")
_QUICK_DRAWS = 3


@dataclass(frozen=True)
class Trial:
    case: Case
    architecture: str
    precision: str
    seed: int
    #: Tells apart the random faults of one seed.
    draw: int = 0

    @property
    def name(self) -> str:
        draw = f"-{self.draw}" if self.case.kind is Kind.RANDOM else ""
        return f"{self.case.name}{draw}.{self.architecture}.{self.precision}.seed{self.seed}"

    def folder(self, root: Path) -> Path:
        """Holds ``expected.json`` and the target run of each tool."""
        return root / self.name

    def golden_folder(self, root: Path) -> Path:
        name = f"{self.case.setup.__name__}.{self.architecture}.seed{self.seed}"
        return root / "goldens" / name


def full_plan(seeds: int) -> Iterator[Trial]:
    for case in CASES:
        for architecture in case.scope.architectures:
            draws = _RANDOM_DRAWS[architecture] if case.kind is Kind.RANDOM else 1
            for seed in range(1 if case.is_slow else seeds):
                for precision in case.precisions:
                    for draw in range(draws):
                        yield Trial(case, architecture, precision, seed, draw)


def quick_plan() -> Iterator[Trial]:
    """Each case on one of the architectures that need no download, in turn."""
    for number, case in enumerate(CASES):
        choices = [name for name in case.scope.architectures if name in _QUICK_ARCHITECTURES]
        if case.is_slow:
            # Only the ResNet compiles fast enough.
            choices = [name for name in choices if name == "resnet"]
        if not choices:
            continue
        architecture = choices[number % len(choices)]
        for precision in case.precisions:
            for draw in range(_QUICK_DRAWS if case.kind is Kind.RANDOM else 1):
                yield Trial(case, architecture, precision, 0, draw)


def select(*, quick: bool, seeds: int, only: str) -> list[Trial]:
    trials = quick_plan() if quick else full_plan(seeds)
    return [trial for trial in trials if re.search(only, trial.name)]
