"""MindTorch and MSAdapter, which offer PyTorch's interface on MindSpore's tensors."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

from mindspore import nn

from numprobe.imports import IMITATIONS


def module_classes() -> tuple[type, ...]:
    """Those that are no cells. Older releases derive theirs from ``Cell``."""
    return tuple(kind for kind in _imitated("nn", "Module") if not issubclass(kind, nn.Cell))


def optimizer_bases() -> set[type]:
    return _imitated("optim", "Optimizer")


def optimizer_classes() -> Iterator[type]:
    """Those that have a ``step`` of their own."""
    pending = list(optimizer_bases())
    while pending:
        kind = pending.pop()
        pending += kind.__subclasses__()
        if "step" in vars(kind):
            yield kind


def gradients_held_by(optimizer: Any) -> list[Any]:
    return [parameter.grad for group in optimizer.param_groups for parameter in group["params"]]


def _imitated(part: str, name: str) -> set[type]:
    modules = (
        sys.modules.get(f"{package}{inner}.{part}")
        for package in IMITATIONS
        for inner in ("", ".torch", ".pytorch")
    )
    return {getattr(module, name) for module in modules if hasattr(module, name)}
