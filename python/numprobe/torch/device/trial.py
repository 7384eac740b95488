"""Chooses how a device takes summaries, by trying each way against the CPU's kernel."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable

import torch

from numprobe import _native
from numprobe.adapter import Shard
from numprobe.torch.device.cuda import CudaSummarizer, has_kernel_for
from numprobe.torch.device.lane import Lane, current_stream, describe_dense
from numprobe.torch.device.portable import OperatorSummarizer
from numprobe.torch.device.rows import Summarizer


def summarizer_for(device: torch.device, *, allows_kernel: bool) -> Summarizer | None:
    """None if tensors have to be copied to the host."""
    # Apple's devices have no float64, and Ascend's compute it as float32.
    widest = torch.float32 if device.type in ("mps", "npu") else torch.float64
    ways: dict[str, Callable[[], Summarizer]] = {}
    if allows_kernel and has_kernel_for(device):
        ways["the CUDA kernel"] = lambda: CudaSummarizer(device)
    ways["PyTorch's operators"] = lambda: OperatorSummarizer(device, widest)
    return first_that_works(ways, device)


def first_that_works(
    ways: dict[str, Callable[[], Summarizer]], device: torch.device
) -> Summarizer | None:
    for name, make in ways.items():
        try:
            if all(agrees(made := make(), tensor, device, shard) for tensor, shard in _cases()):
                return made
            problem = "they differ from the CPU's"
        except Exception as error:
            problem = repr(error)
        print(
            f"numprobe: summaries on {device} are taken in a slower way than by {name}: {problem}",
            file=sys.stderr,
        )
    return None


def agrees(
    summarizer: Summarizer, on_host: torch.Tensor, device: torch.device, shard: Shard | None = None
) -> bool:
    tensor, lane = on_host.to(device), Lane(summarizer, current_stream(device))
    lane.submit(0, tensor, describe_dense(tensor)._replace(shard=shard), 0)
    (arrival,) = lane.collect(waits=True)
    expected = describe_dense(on_host)._replace(shard=shard)
    return _native.rows_agree(expected, arrival.counts, arrival.figures, arrival.rows)


def _cases() -> list[tuple[torch.Tensor, Shard | None]]:
    values = torch.arange(30_000, dtype=torch.float32, device="cpu").sin() * 100
    unusual = values[:1000].clone()
    for index, value in enumerate([math.nan, math.inf, -math.inf, -3e38, 0, 1e30]):
        unusual[97 * index] = value
    return [
        (values, None),
        (unusual, None),
        (values[:6000].bfloat16().view(60, 100).t(), Shard((200, 90), (7, 11), False)),
        (values[:500].long(), None),
    ]
