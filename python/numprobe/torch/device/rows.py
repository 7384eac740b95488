"""The buffers that a device writes summaries to. src/kernels/device_row.h gives their layout."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch

from numprobe.adapter import TensorDescription
from numprobe.device.operators import COUNTS, FIGURES


class Rows(NamedTuple):
    counts: torch.Tensor
    figures: torch.Tensor

    @classmethod
    def empty(cls, count: int, device: torch.device, dtype: torch.dtype) -> Rows:
        return cls(
            torch.empty((count, COUNTS), dtype=torch.int64, device=device),
            torch.empty((count, FIGURES), dtype=dtype, device=device),
        )

    def addresses(self, row: int) -> tuple[int, int]:
        counts, figures = (t.data_ptr() + row * t.stride(0) * t.itemsize for t in self)
        return counts, figures


#: Gives a buffer and the number of a free row in it.
NextRow = Callable[[], tuple[Rows, int]]


class Summarizer(Protocol):
    #: That of the figures.
    dtype: torch.dtype

    def write(
        self, tensor: torch.Tensor, description: TensorDescription, next_row: NextRow
    ) -> None:
        """Have the current stream fill rows that add up to the tensor's summary."""
