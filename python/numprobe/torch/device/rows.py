"""The buffers that a device writes summaries to. src/kernels/device_row.h gives their layout."""

from __future__ import annotations

from typing import NamedTuple, Protocol

import torch

from numprobe.adapter import TensorDescription

BUCKETS = 64


class Rows(NamedTuple):
    counts: torch.Tensor
    figures: torch.Tensor

    @classmethod
    def empty(cls, count: int, device: torch.device, dtype: torch.dtype) -> Rows:
        return cls(
            torch.empty((count, 8), dtype=torch.int64, device=device),
            torch.empty((count, 5 + BUCKETS), dtype=dtype, device=device),
        )

    def addresses(self, row: int) -> tuple[int, int]:
        counts, figures = (t.data_ptr() + row * t.stride(0) * t.itemsize for t in self)
        return counts, figures


class Summarizer(Protocol):
    #: That of the figures.
    dtype: torch.dtype

    def most_rows(self, tensor: torch.Tensor) -> int: ...

    def write(
        self, tensor: torch.Tensor, description: TensorDescription, rows: Rows, first: int
    ) -> int:
        """Have the current stream fill rows from ``first`` on, and return how many."""
