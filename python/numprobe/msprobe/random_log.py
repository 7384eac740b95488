"""``random_save``: a sheet of every call of a random function, with its stack."""

from __future__ import annotations

import csv
import functools
import importlib
import importlib.util
import os
import random
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, ClassVar

import torch

from numprobe.msprobe.configuration import warn
from numprobe.patch import Patch, turn
from numprobe.torch import private

TORCH_DRAWS = (
    "rand randn randint randperm rand_like randn_like randint_like normal bernoulli multinomial"
)
_TENSOR_DRAWS = (
    "bernoulli_ cauchy_ exponential_ geometric_ log_normal_ multinomial normal_ random_ uniform_"
)


def _draws_of(generator: type) -> list[str]:
    public = (name for name in dir(generator) if name.islower() and not name.startswith("_"))
    return [name for name in public if name != "seed" and not name.endswith("state")]


def _libraries() -> Iterator[tuple[str, object, Iterable[str]]]:
    yield "python_random", random, _draws_of(random.Random)
    if importlib.util.find_spec("numpy") is not None:
        module = importlib.import_module("numpy.random")
        yield "numpy_random", module, [*_draws_of(module.RandomState), "ranf", "sample"]
    yield "torch_random", torch, [*TORCH_DRAWS.split(), "poisson"]
    yield "tensor_random", torch.Tensor, _TENSOR_DRAWS.split()


class RandomLog:
    #: As in msprobe there is one for a process.
    running: ClassVar[RandomLog | None] = None

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._stamp = time.strftime("%Y%m%d%H%M%S")
        self._process = os.getpid()
        self._has_rank = False
        self._has_failed = False
        self._file = folder / f"random_proc{self._process}_{self._stamp}.csv"
        self._counts: Counter[str] = Counter()
        self._append("api_name", "stack")
        self.patches = [
            Patch(owner, name, functools.partial(self._wrap, f"{library}.{name}"))
            for library, owner, names in _libraries()
            for name in names
            if hasattr(owner, name)
        ]
        turn(self.patches, True)

    def _wrap(self, name: str, original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def draw(*args: Any, **kwargs: Any) -> Any:
            if not private.is_tracing():
                self._note(name)
            return original(*args, **kwargs)

        return draw

    @private.uncompiled
    def _note(self, name: str) -> None:
        frames = reversed(traceback.extract_stack(sys._getframe()))
        stack = "".join(
            f"File {frame.filename}, line {frame.lineno}, in {frame.name}, \n {frame.line} \n"
            for frame in frames
            if frame.line and frame.filename != __file__
        )
        try:
            self._append(f"{name}.{self._counts[name]}", stack)
        except OSError as error:  # The run must go on.
            if not self._has_failed:
                warn(f"Random calls are not written: {error}")
            self._has_failed = True
        self._counts[name] += 1

    def _append(self, *row: str) -> None:
        with self._file.open("a", newline="", encoding="utf-8", errors="replace") as file:
            csv.writer(file).writerow(row)
        # A worker of a data loader writes into its parent's file, and must not rename that.
        is_ranked = torch.distributed.is_available() and torch.distributed.is_initialized()
        if is_ranked and not self._has_rank and os.getpid() == self._process:
            name = f"random_rank{torch.distributed.get_rank()}_{self._stamp}.csv"
            self._file, self._has_rank = self._file.rename(self._file.with_name(name)), True
