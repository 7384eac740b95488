"""How PyTorch builds models of modules."""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch import nn

from numprobe.models import Split
from numprobe.torch import private


class TorchAnatomy:
    module_name = "torch.nn.Module"

    def is_module(self, value: object) -> bool:
        return isinstance(value, nn.Module)

    def is_container(self, module: nn.Module) -> bool:
        return type(module).forward is nn.Module.forward

    def children(self, module: nn.Module) -> Iterable[tuple[str, nn.Module]]:
        return module.named_children()

    def own_state(self, module: nn.Module) -> Iterable[tuple[bool, str, torch.Tensor]]:
        return private.packed_state(module) or private.own_state(module)

    def split_of(self, module: nn.Module, parameter: torch.Tensor) -> Split | None:
        return None

    def wrapped_name(self, module: nn.Module) -> str | None:
        if isinstance(module, (nn.parallel.DistributedDataParallel, nn.DataParallel)):
            return "module"
        names = (name for name, _ in module.named_children())
        return next((name for name in names if name in private.WRAPPED_MODULE_NAMES), None)

    def gradient_of(self, parameter: torch.Tensor) -> torch.Tensor | None:
        return gradient_of(parameter)


def gradient_of(parameter: torch.Tensor) -> torch.Tensor | None:
    """Megatron accumulates into ``main_grad``."""
    main: torch.Tensor | None = getattr(parameter, "main_grad", None)
    return parameter.grad if main is None and parameter.is_leaf else main
