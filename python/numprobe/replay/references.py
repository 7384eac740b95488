"""``numprobe.reference``."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])
_MARK = "numprobe_reference_for"


def reference(operator: str) -> Callable[[_Function], _Function]:
    """Make a function the reference for an operator, such as ``"mylib.fused_norm"``.

    It gets the operator's arguments on the CPU in float64, and returns what the operator does.
    ``check`` finds it in the modules that it is told to import.
    """

    def mark(function: _Function) -> _Function:
        setattr(function, _MARK, operator.replace("::", "."))
        return function

    return mark


def references_in(modules: Iterable[ModuleType]) -> dict[str, Callable[..., Any]]:
    functions = (value for module in modules for value in vars(module).values())
    return {vars(one)[_MARK]: one for one in functions if _MARK in getattr(one, "__dict__", ())}
