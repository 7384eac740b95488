"""Ways to change what one module of a built model does.

They replace ``forward`` and use no hooks, so that for any tool the new work lies in the module.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from bench.accuracy.workload import Workload


def edit_input(module: nn.Module, edit: Callable[[Tensor], Tensor]) -> None:
    forward = module.forward
    module.forward = lambda value: forward(edit(value))


def edit_output(module: nn.Module, edit: Callable[[Tensor], Tensor]) -> None:
    forward = module.forward
    module.forward = lambda value: edit(forward(value))


def follow_activation(workload: Workload, follower: nn.Module) -> str:
    """Put ``follower`` behind the chosen activation, and return its path."""
    path = workload.sites.activation
    workload.model.set_submodule(path, nn.Sequential(workload.module(path), follower))
    return f"{path}.1"


def checkpoint_blocks(workload: Workload, *, preserve_rng_state: bool = True) -> None:
    def checkpointed(forward: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args, **kwargs: checkpoint(
            forward, *args, use_reentrant=False, preserve_rng_state=preserve_rng_state, **kwargs
        )

    for path in workload.sites.blocks:
        block = workload.module(path)
        block.forward = checkpointed(type(block).forward.__get__(block))


def observe(workload: Workload, path: str) -> tuple[Tensor, Tensor]:
    """The input and the output of a module on the first batch."""
    seen: list[tuple[Tensor, Tensor]] = []
    handle = workload.module(path).register_forward_hook(
        lambda _, inputs, output: seen.append((inputs[0].clone(), output.clone()))
    )
    with handle, torch.no_grad():
        workload.model(**workload.batches[0])
    return seen[0]


def scale_parameters(module: nn.Module, factor: float) -> None:
    for parameter in module.parameters():
        parameter.data.mul_(factor)
