"""PyTorch's spelling of the operators that a summary needs."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from numprobe.adapter import TensorDescription
from numprobe.torch.device.streams import Stream, on_stream, to_host
from numprobe.torch.memory import describe_dense


class TorchArrays:
    def __init__(self, device: torch.device, stream: Stream) -> None:
        self._device = device
        self._stream = stream
        self._zeros: dict[int, torch.Tensor] = {}
        #: Kept, as memory of this size comes fresh from the system each time.
        self._floats = torch.empty(0, device="cpu")

    def table(self, memory: bytearray, dtype: str) -> torch.Tensor:
        host = torch.frombuffer(memory, dtype=getattr(torch, dtype))
        host = host if self._stream is None else host.pin_memory()
        return host.to(self._device, non_blocking=True)

    def concatenate(self, tensors: Sequence[torch.Tensor], axis: int = 0) -> torch.Tensor:
        return torch.cat(list(tensors), axis)

    def flat_copy(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.clone(memory_format=torch.contiguous_format).view(-1)

    def statistics(self, rows: torch.Tensor) -> Sequence[torch.Tensor]:
        sums = rows.sum(1, dtype=torch.float32)
        norms = torch.linalg.vector_norm(rows, dim=1, dtype=torch.float32)
        return *rows.aminmax(), rows.count_nonzero(), sums, norms

    def signed_sums(
        self,
        blocks: torch.Tensor,
        signs: torch.Tensor,
        sign_bytes: torch.Tensor,
        rows: torch.Tensor,
        count: int,
    ) -> torch.Tensor:
        if count not in self._zeros:
            self._zeros[count] = signs.new_zeros(count, blocks.shape[1])
        signed = signs.index_select(0, sign_bytes).view_as(blocks).mul_(blocks)
        return self._zeros[count].index_add(0, rows, signed)

    def byte_products(self, groups: torch.Tensor, factors: torch.Tensor) -> torch.Tensor:
        elements = groups.view(torch.uint8)
        if len(self._floats) < elements.numel():
            self._floats = factors.new_empty(elements.numel())
        floats = self._floats[: elements.numel()].view(elements.shape).copy_(elements)
        return torch.bmm(factors.mT, floats).sum(0, dtype=torch.int64)

    def send(self, groups: Sequence[Sequence[torch.Tensor]]) -> TorchTransfer:
        with on_stream(self._stream):
            hosts = [to_host(_joined(group), self._stream) for group in groups]
            return TorchTransfer(
                hosts, None if self._stream is None else self._stream.record_event()
            )


class TorchTransfer:
    def __init__(self, hosts: list[torch.Tensor], arrived: torch.Event | None) -> None:
        self._hosts = hosts
        self._arrived = arrived

    def is_done(self) -> bool:
        return self._arrived is None or self._arrived.query()

    def wait(self) -> Sequence[TensorDescription]:
        if self._arrived is not None and not self._arrived.query():
            self._arrived.synchronize()
        return [*map(describe_dense, self._hosts)]


def _joined(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    """As bytes where need be, since ``cat`` does not take every dtype."""
    dtype = tensors[0].dtype
    if len(tensors) == 1 or dtype in (torch.float32, torch.int64):
        return tensors[0] if len(tensors) == 1 else torch.cat([*tensors])
    parts = [tensor.view(torch.uint8) for tensor in tensors if len(tensor)]
    return torch.cat(parts).view(dtype) if parts else tensors[0]
