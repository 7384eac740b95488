"""The ways in which a device may take summaries of PyTorch's tensors, best first."""

from __future__ import annotations

from collections.abc import Callable

import torch

from numprobe import _native
from numprobe.adapter import Shard
from numprobe.device.trial import first_that_works
from numprobe.torch.device.cuda import CudaSummarizer, has_kernel_for
from numprobe.torch.device.lane import Lane, current_stream
from numprobe.torch.device.portable import OperatorSummarizer
from numprobe.torch.device.rows import Summarizer
from numprobe.torch.memory import describe_dense


def summarizer_for(device: torch.device, *, allows_kernel: bool) -> Summarizer | None:
    """None if tensors have to be copied to the host."""
    # Apple's devices have no float64, and Ascend's compute it as float32.
    widest = torch.float32 if device.type in ("mps", "npu") else torch.float64
    ways: dict[str, Callable[[], Summarizer]] = {}
    if allows_kernel and has_kernel_for(device):
        ways["the CUDA kernel"] = lambda: CudaSummarizer(device)
    ways["PyTorch's operators"] = lambda: OperatorSummarizer(device, widest)
    return first_that_works(
        ways, device, _floats, lambda way, tensor, shard: agrees(way, tensor, device, shard)
    )


def agrees(
    summarizer: Summarizer, on_host: torch.Tensor, device: torch.device, shard: Shard | None = None
) -> bool:
    tensor, lane = on_host.to(device), Lane(summarizer, current_stream(device))
    lane.submit(0, tensor, describe_dense(tensor)._replace(shard=shard), 0)
    (arrival,) = lane.collect(waits=True)
    expected = describe_dense(on_host)._replace(shard=shard)
    return _native.rows_agree(expected, arrival.counts, arrival.figures, arrival.rows)


def _floats(values: list[float]) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.float32, device="cpu")
