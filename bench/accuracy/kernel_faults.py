"""Makes one operator call, chosen at random, return a wrong result as a faulty kernel would."""

from __future__ import annotations

import random
from contextlib import nullcontext
from types import SimpleNamespace

import torch
from torch import Tensor, nn

from bench.accuracy.answers import Answer
from bench.accuracy.controls import scaled_sgd
from bench.accuracy.workload import Recorder, Workload
from bench.kernels import Call, Kernels, Survey, ordinary

# Each range starts below the dtype's rounding error, where nothing can be found.
_SMALLEST_DECADE = {torch.float32: -8, torch.float16: -4, torch.bfloat16: -3}


class _FaultyKernel(Kernels):
    def __init__(self, model: nn.Module, call: Call, size: float, noise_seed: int | None) -> None:
        super().__init__(model)
        self._call = call
        self._size = size
        self._noise_seed = noise_seed
        self.error: float | None = None

    def visit(self, call: Call, output: Tensor) -> None:
        if call != self._call:
            return
        right = ordinary(output)
        change = right * self._size
        if self._noise_seed is not None:
            generator = torch.Generator().manual_seed(self._noise_seed)
            change *= torch.randn(output.shape, generator=generator)
        output.copy_(output.double() + change)
        self.error = ((ordinary(output) - right).norm() / right.norm()).item()


def one_step(workload: Workload) -> None:
    scaled_sgd(workload)
    workload.steps = 1


def survey(workload: Workload) -> list[Call]:
    """Use up ``workload`` to list the calls that could be faulty."""
    kernels = Survey(workload.model)
    workload.contexts.append(kernels)
    workload.train(lambda _: nullcontext(SimpleNamespace(step=lambda: None)))
    return kernels.calls


def train_with_faulty_kernel(
    workload: Workload, recorder: Recorder, calls: list[Call], dtype: torch.dtype, seed: str
) -> Answer:
    chance = random.Random(seed)
    call = chance.choice(calls)
    size = 10 ** chance.uniform(_SMALLEST_DECADE[dtype], 0)
    kernel = _FaultyKernel(
        workload.model, call, size, chance.choice([None, chance.getrandbits(32)])
    )
    workload.contexts.append(kernel)
    workload.train(recorder)
    if kernel.error is None:
        raise RuntimeError(f"The recorded run never made {call}.")
    return Answer([call.module], phase=call.phase, ops=[call.op], size=kernel.error)
