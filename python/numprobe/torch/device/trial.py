"""Chooses how a PyTorch device takes summaries."""

from __future__ import annotations

from collections.abc import Callable
from typing import Union

import torch

from numprobe.adapter import Shard
from numprobe.device.portable import PortableLane
from numprobe.device.trial import first_that_works
from numprobe.torch.device.cuda import CudaSummarizer, has_kernel_for
from numprobe.torch.device.lane import KernelLane
from numprobe.torch.device.portable import TorchArrays
from numprobe.torch.device.streams import Stream, current_stream
from numprobe.torch.memory import describe_dense

Lane = Union[KernelLane, PortableLane]
#: Makes the lane for a stream.
Way = Callable[[Stream], Lane]


def way_for(device: torch.device, *, allows_kernel: bool) -> Way | None:
    """None if tensors have to be copied to the host."""
    ways: dict[str, Way] = {}
    if allows_kernel and has_kernel_for(device):
        ways["the CUDA kernel"] = lambda stream: KernelLane(CudaSummarizer(device), stream)
    ways["PyTorch's operators"] = lambda stream: PortableLane(TorchArrays(device, stream))
    return first_that_works(
        ways, device, _floats, lambda way, x, at: agrees(way(current_stream(device)), x, device, at)
    )


def agrees(
    lane: Lane, on_host: torch.Tensor, device: torch.device, shard: Shard | None = None
) -> bool:
    tensor = on_host.to(device)
    lane.submit(0, tensor, describe_dense(tensor)._replace(shard=shard), 0)
    (arrival,) = lane.collect(waits=True)
    return arrival.summary.agrees_with(describe_dense(on_host)._replace(shard=shard))


def _floats(values: list[float]) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.float32, device="cpu")
