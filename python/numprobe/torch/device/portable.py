"""The summary from PyTorch's own operators."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from numprobe.adapter import TensorDescription
from numprobe.device.operators import PIECE, OperatorSummary
from numprobe.torch.device.rows import NextRow

_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class OperatorSummarizer:
    def __init__(self, device: torch.device, dtype: torch.dtype, piece: int = PIECE) -> None:
        self.dtype = dtype
        self._summary = OperatorSummary(TorchArrays(device, dtype), piece)

    def write(
        self, tensor: torch.Tensor, description: TensorDescription, next_row: NextRow
    ) -> None:
        for counts, figures in self._summary.rows(tensor, description):
            rows, row = next_row()
            rows.counts[row].copy_(counts)
            rows.figures[row].copy_(figures)


class TorchArrays:
    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self._device = device
        self._dtype = dtype

    def integers(self, values: Sequence[int]) -> torch.Tensor:
        return torch.tensor(values, device=self._device)

    def arange(self, start: int, end: int) -> torch.Tensor:
        return torch.arange(start, end, device=self._device)

    def stack(self, tensors: Sequence[torch.Tensor]) -> torch.Tensor:
        return torch.stack(list(tensors))

    def concatenate(self, tensors: Sequence[torch.Tensor], axis: int = 0) -> torch.Tensor:
        return torch.cat(list(tensors), axis)

    def where(
        self, condition: torch.Tensor, one: torch.Tensor, other: torch.Tensor
    ) -> torch.Tensor:
        return torch.where(condition, one, other)

    def shift_left(self, x: torch.Tensor, bits: torch.Tensor) -> torch.Tensor:
        return x << bits

    def shift_right(self, x: torch.Tensor, bits: int) -> torch.Tensor:
        return x >> bits

    def real(self, tensor: torch.Tensor) -> torch.Tensor:
        return torch.view_as_real(tensor) if tensor.is_complex() else tensor

    def numbers(self, elements: torch.Tensor) -> torch.Tensor:
        return elements.to(self._dtype)

    def scalar(self, number: float) -> float:
        return number

    def bits(self, elements: torch.Tensor) -> torch.Tensor:
        return elements.view(_BITS[elements.itemsize]).long()

    def wrapping_sum(self, x: torch.Tensor) -> torch.Tensor:
        return x.sum()

    def sums_by(self, indices: torch.Tensor, values: torch.Tensor, count: int) -> torch.Tensor:
        return values.new_zeros(count).index_add_(0, indices, values)
