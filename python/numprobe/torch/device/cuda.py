"""The summary from numprobe's CUDA kernel."""

from __future__ import annotations

from pathlib import Path

import torch

from numprobe import _native
from numprobe.adapter import TensorDescription
from numprobe.torch.device.rows import Rows

LIBRARY = Path(__file__).parents[2] / "libnumprobe_cuda.so"


def has_kernel_for(device: torch.device) -> bool:
    return device.type == "cuda" and torch.version.hip is None and LIBRARY.exists()


def is_capturing(device: torch.device) -> bool:
    """Whether work goes into a graph, where a summary would be taken again at every replay."""
    asks = getattr(getattr(torch, device.type, None), "is_current_stream_capturing", None)
    return device.type in ("cuda", "npu") and asks is not None and bool(asks())


class CudaSummarizer:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._kernel = _native.CudaKernel(LIBRARY)
        self._scratch_of_stream: dict[int, torch.Tensor] = {}

    def write(
        self, tensor: torch.Tensor, description: TensorDescription, rows: Rows, row: int
    ) -> None:
        stream = torch.cuda.current_stream(self._device).cuda_stream
        if (scratch := self._scratch_of_stream.get(stream)) is None:
            scratch = tensor.new_empty(_native.CUDA_SCRATCH_BYTES, dtype=torch.uint8)
            self._scratch_of_stream[stream] = scratch
        place = (self._device.index, stream, scratch.data_ptr(), *rows.addresses(row))
        if not self._kernel.launch(description, *place):  # Its memory has too many axes.
            dense = tensor.contiguous()
            moved = description._replace(address=dense.data_ptr(), strides=dense.stride())
            if not self._kernel.launch(moved, *place):
                raise ValueError("a shard with over 8 dimensions")
