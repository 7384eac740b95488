"""Other kernels, correct and faulty, which numprobe takes for the ordinary ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from bench.kernels import Call, Kernels, ordinary

_PRODUCTS = frozenset({"mm", "bmm", "addmm", "baddbmm", "convolution", "convolution_backward"})


class OtherProducts(TorchDispatchMode):
    """Multiplies in float64, which gives other low bits. `tf32` first rounds the operands."""

    def __init__(self, tf32: bool) -> None:
        super().__init__()
        self._tf32 = tf32

    def _widen(self, operand: Tensor) -> Tensor:
        if self._tf32:
            fraction, exponent = operand.frexp()
            operand = (fraction * 2**11).round().ldexp(exponent - 11)
        return operand.double()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op.overloadpacket.__name__ not in _PRODUCTS:
            return op(*args, **(kwargs or {}))
        result = op(*tree_map_only(Tensor, self._widen, args), **(kwargs or {}))
        return tree_map_only(Tensor, Tensor.float, result)


def _scale(rows: Tensor) -> None:
    rows += ordinary(rows) * 0.12


def _skip_last_row(rows: Tensor) -> None:
    rows[-1] = 0


def _skip_last_columns(rows: Tensor) -> None:
    rows[:, -(rows.shape[1] // 12 or 1) :] = 0


def _swap_columns(rows: Tensor) -> None:
    rows[:, [0, -1]] = rows[:, [-1, 0]]


def _repeat_rows(rows: Tensor) -> None:
    rows[: len(rows) // 8] = rows[-1].clone()


#: Each changes a result that is laid out as a matrix.
DEFECTS: dict[str, Callable[[Tensor], None]] = {
    "factor": _scale,
    "last row": _skip_last_row,
    "last columns": _skip_last_columns,
    "swapped columns": _swap_columns,
    "stale rows": _repeat_rows,
}


class DefectiveKernel(Kernels):
    def __init__(self, model: nn.Module, call: Call, defect: str) -> None:
        super().__init__(model)
        self._call = call
        self._defect = DEFECTS[defect]

    def visit(self, call: Call, output: Tensor) -> None:
        if call == self._call:
            rows = torch.atleast_2d(output).flatten(0, -2).clone()
            self._defect(rows)
            output.copy_(rows.view(output.shape))
