"""The way from one stream to the host."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import torch

from numprobe.adapter import Arrival, TensorDescription
from numprobe.device.batches import BATCH_BYTES, BATCH_ROWS
from numprobe.torch.device.rows import Rows, Summarizer
from numprobe.torch.memory import describe_dense

#: Past so much pinned memory, the host waits for the oldest batch.
MOST_BYTES_UNDER_WAY = 512 << 20


@dataclasses.dataclass
class _Batch:
    rows: Rows
    #: For each tensor: its ticket, first row, count of rows, and its elements on the host.
    entries: list[tuple[int, int, int, torch.Tensor | None]]
    used: int = 0
    bytes: int = 0
    arrived: torch.Event | None = None

    def next_row(self) -> tuple[Rows, int]:
        if self.used == len(self.rows.counts):  # A tensor's rows stay together.
            self.rows = Rows(*(torch.cat([part, part]) for part in self.rows))
        self.used += 1
        return self.rows, self.used - 1


class Lane:
    def __init__(self, summarizer: Summarizer, stream: torch.Stream | None) -> None:
        """``stream`` is None for the CPU."""
        self._summarizer = summarizer
        self._stream = stream
        self._open: _Batch | None = None
        self._sent: collections.deque[_Batch] = collections.deque()
        self._bytes_under_way = 0

    def submit(
        self, ticket: int, tensor: torch.Tensor, description: TensorDescription, stride: int
    ) -> None:
        batch, elements = self._batch(tensor.device), None
        first = batch.used
        if stride > 0:
            elements = self._to_host(tensor if stride == 1 else tensor.reshape(-1)[::stride])
            batch.bytes += elements.nbytes
        self._summarizer.write(tensor, description, batch.next_row)
        batch.entries.append((ticket, first, batch.used - first, elements))
        self._send_if_full(batch)

    def submit_elements(self, ticket: int, tensor: torch.Tensor) -> None:
        """Send a tensor without a summary."""
        batch = self._batch(tensor.device)
        batch.entries.append((ticket, 0, 0, self._to_host(tensor)))
        batch.bytes += tensor.nbytes
        self._send_if_full(batch)

    @property
    def is_quiet(self) -> bool:
        return not self._sent

    def collect(self, *, waits: bool) -> Iterator[Arrival]:
        if waits:
            self._send()
        while self._sent:
            batch = self._sent[0]
            if batch.arrived is not None and not batch.arrived.query():
                if not waits and self._bytes_under_way <= MOST_BYTES_UNDER_WAY:
                    return
                batch.arrived.synchronize()
            self._bytes_under_way -= self._sent.popleft().bytes
            rows = Rows(batch.rows.counts, batch.rows.figures.double())
            for ticket, first, count, elements in batch.entries:
                described = None if elements is None else describe_dense(elements)
                yield Arrival(ticket, *rows.addresses(first), count, described, rows)

    def _batch(self, device: torch.device) -> _Batch:
        if self._open is None:
            rows = Rows.empty(BATCH_ROWS, device, self._summarizer.dtype)
            self._open = _Batch(rows, [], bytes=sum(part.nbytes for part in rows))
        return self._open

    def _send_if_full(self, batch: _Batch) -> None:
        if batch.used >= BATCH_ROWS or batch.bytes > BATCH_BYTES:
            self._send()

    def _send(self) -> None:
        batch, self._open = self._open, None
        if batch is None:
            return
        with _on(self._stream):
            batch.rows = Rows(*(self._to_host(part[: batch.used]) for part in batch.rows))
            batch.arrived = None if self._stream is None else self._stream.record_event()
        self._sent.append(batch)
        self._bytes_under_way += batch.bytes

    def _to_host(self, tensor: torch.Tensor) -> torch.Tensor:
        is_pinned = self._stream is not None
        host = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=is_pinned)
        return host.copy_(tensor, non_blocking=True)


def current_stream(device: torch.device) -> torch.Stream | None:
    if device.type == "cpu":
        return None
    # The streams that are common to all devices are newer than those of each.
    module = getattr(torch, device.type)
    source = module if hasattr(module, "current_stream") else torch.accelerator
    return source.current_stream(device)  # type: ignore[no-any-return]


def _on(stream: torch.Stream | None) -> Any:
    if stream is None:
        return contextlib.nullcontext()
    module = getattr(torch, stream.device.type)
    return module.stream(stream) if hasattr(module, "stream") else stream
