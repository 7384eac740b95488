"""Harmless changes, for which nothing may be blamed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from bench.accuracy import surgery
from bench.accuracy.answers import Answer
from bench.accuracy.workload import Workload


def scaled_sgd(workload: Workload) -> None:
    """What pure fp16 needs: AdamW's epsilon and unscaled gradients underflow in it."""
    workload.loss_scale = 64.0
    workload.optimizer = torch.optim.SGD
    workload.settings = {"lr": 1e-2 / workload.loss_scale, "foreach": False}


def autocast(workload: Workload) -> None:
    workload.master_weights = True


def sdpa(workload: Workload) -> None:
    workload.model.set_attn_implementation("sdpa")


def add_multiplication(workload: Workload) -> None:
    surgery.edit_output(workload.module(workload.sites.stem), lambda value: value * 1.0)


def add_clone(workload: Workload) -> None:
    surgery.edit_output(workload.module(workload.sites.activation), torch.clone)


def add_contiguous(workload: Workload) -> None:
    # On a tensor that is contiguous already the call would run no operator.
    surgery.edit_input(
        workload.module(workload.sites.square), lambda value: value.mT.contiguous().mT.contiguous()
    )


@contextmanager
def _threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def more_threads(workload: Workload) -> None:
    workload.contexts.append(_threads(2))


def strided_weight(workload: Workload) -> None:
    weight = workload.module(workload.sites.square).weight
    weight.data = weight.data.transpose(0, 1).contiguous().transpose(0, 1)


def foreach_adamw(workload: Workload) -> None:
    workload.settings["foreach"] = True


def fused_adamw(workload: Workload) -> None:
    workload.settings |= {"foreach": None, "fused": True}


def compile_model(workload: Workload) -> None:
    torch.compiler.reset()
    workload.wrap = torch.compile


def compile_block(workload: Workload) -> None:
    torch.compiler.reset()
    path = workload.sites.blocks[0]
    workload.model.set_submodule(path, torch.compile(workload.module(path)))


def tied_router(workload: Workload) -> None:
    weight = workload.module(workload.sites.mlp).router.gate.weight.data
    generator = torch.Generator().manual_seed(workload.seed)
    weight[1] = weight[0] * (1 + 1e-3 * torch.randn(weight.shape[1], generator=generator))


def flip_on_tie(workload: Workload) -> Answer:
    """Changes nothing: rounding to the target's precision flips the choices."""
    return Answer(says=r"\bties?\b")
