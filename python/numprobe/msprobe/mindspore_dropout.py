"""``seed_all(rm_dropout=True)`` for MindSpore."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from mindspore import mint, nn, ops

from numprobe.patch import Patch

_FUNCTIONS = ("dropout", "dropout1d", "dropout2d", "dropout3d")
_CELLS = ("Dropout", "Dropout1d", "Dropout2d", "Dropout3d")
_PRIMITIVES = ("Dropout", "Dropout2D", "Dropout3D")


def remove_dropout() -> None:
    """In the functions, and in the cells and primitives that are made from now on."""
    for module in (ops, mint.nn.functional):
        for name in _FUNCTIONS:
            if hasattr(module, name):
                setattr(module, name, _unchanged)
    cells = (getattr(module, name, None) for module in (nn, mint.nn) for name in _CELLS)
    for kind in filter(None, cells):
        Patch(kind, "__init__", functools.partial(_made_with, {"p": 0.0})).install()
    for kind in (getattr(ops, name) for name in _PRIMITIVES):
        Patch(kind, "__init__", functools.partial(_made_with, {"keep_prob": 1.0})).install()


def _unchanged(input: Any, *args: Any, **kwargs: Any) -> Any:
    return input


def _made_with(settings: dict[str, float], original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, **settings)

    return __init__
