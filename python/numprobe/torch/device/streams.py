"""Streams of any device, and copies from them to the host."""

from __future__ import annotations

import contextlib
from typing import Any, Optional

import torch

#: None for the CPU.
Stream = Optional[torch.Stream]


def current_stream(device: torch.device) -> Stream:
    if device.type == "cpu":
        return None
    # The streams that are common to all devices are newer than those of each.
    module = getattr(torch, device.type)
    source = module if hasattr(module, "current_stream") else torch.accelerator
    return source.current_stream(device)  # type: ignore[no-any-return]


def on_stream(stream: Stream) -> Any:
    if stream is None:
        return contextlib.nullcontext()
    module = getattr(torch, stream.device.type)
    return module.stream(stream) if hasattr(module, "stream") else stream


def to_host(tensor: torch.Tensor, stream: Stream) -> torch.Tensor:
    """A copy that is there once the stream has come so far."""
    host = torch.empty(
        tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=stream is not None
    )
    return host.copy_(tensor, non_blocking=True)
