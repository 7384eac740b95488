"""References for ``check`` of operators whose kernels exist only on their own device."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numprobe.torch.references import attention, batch_norm, fused
from numprobe.torch.references.formula import Formula, Given

_FORMULAS = attention.FORMULAS | fused.FORMULAS
_PREPARATIONS = attention.PREPARATIONS | batch_norm.PREPARATIONS


def formula_for(name: str) -> Formula | None:
    return _FORMULAS.get(name)


def prepared(name: str, given: Given) -> Given:
    """The arguments for a replay: without dropout, and with saved results that fit the inputs."""
    prepare: Callable[[Given], dict[str, Any]] = _PREPARATIONS.get(name, dict)
    return prepare(given)
