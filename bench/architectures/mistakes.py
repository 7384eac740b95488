"""Mistakes that a port makes in one module."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from torch import nn


@dataclass(frozen=True)
class Mistake:
    phase: str
    suits: Callable[[nn.Module], bool]
    make: Callable[[nn.Module], object]


def _epsilons(module: nn.Module) -> list[str]:
    return [name for name in ("eps", "variance_epsilon") if name in vars(module)]


def _is_activation(module: nn.Module) -> bool:
    return type(module).__module__.endswith(("activation", "activations"))


def _replace_activation(module: nn.Module) -> None:
    module.forward = nn.functional.mish


def _transpose(module: nn.Module) -> None:
    module.weight.data = module.weight.data.mT.contiguous()


def _detach(module: nn.Module) -> None:
    module.register_forward_hook(lambda _module, _inputs, output: output.detach())


_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.LayerNorm)

MISTAKES = {
    "epsilon": Mistake(
        "forward", lambda m: bool(_epsilons(m)), lambda m: setattr(m, _epsilons(m)[0], 2e-3)
    ),
    "activation": Mistake("forward", _is_activation, _replace_activation),
    "transposed weight": Mistake(
        "forward",
        lambda m: isinstance(m, nn.Linear) and m.in_features == m.out_features,
        _transpose,
    ),
    "lost bias": Mistake(
        "forward",
        lambda m: isinstance(m, _LAYERS) and m.bias is not None,
        lambda m: setattr(m, "bias", None),
    ),
    "detach": Mistake("backward", lambda m: isinstance(m, _LAYERS), _detach),
}
