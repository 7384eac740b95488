"""The buffers that the CUDA kernel writes to. src/kernels/device_row.h gives their layout."""

from __future__ import annotations

from typing import NamedTuple

import torch

COUNTS, FIGURES = 8, 5 + 64


class Rows(NamedTuple):
    counts: torch.Tensor
    figures: torch.Tensor

    @classmethod
    def empty(cls, count: int, device: torch.device) -> Rows:
        return cls(
            torch.empty((count, COUNTS), dtype=torch.int64, device=device),
            torch.empty((count, FIGURES), dtype=torch.float64, device=device),
        )

    def addresses(self, row: int) -> tuple[int, int]:
        counts, figures = (t.data_ptr() + row * t.stride(0) * t.itemsize for t in self)
        return counts, figures
