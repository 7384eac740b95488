"""The way from one stream to the host, for the rows that the CUDA kernel writes."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterator

import torch

from numprobe import _native
from numprobe.adapter import Arrival, TensorDescription
from numprobe.device.batches import BATCH_BYTES, BATCH_ROWS, MOST_BYTES_UNDER_WAY
from numprobe.torch.device.cuda import CudaSummarizer
from numprobe.torch.device.rows import Rows
from numprobe.torch.device.streams import on_stream, to_host
from numprobe.torch.memory import describe_dense


@dataclasses.dataclass
class _Batch:
    rows: Rows
    #: For each tensor: its ticket, its row if it has one, and its elements on the host.
    entries: list[tuple[int, int | None, torch.Tensor | None]]
    used: int = 0
    bytes: int = 0
    arrived: torch.Event | None = None


class KernelLane:
    def __init__(self, summarizer: CudaSummarizer, stream: torch.Stream | None) -> None:
        self._summarizer = summarizer
        self._stream = stream
        self._open: _Batch | None = None
        self._sent: collections.deque[_Batch] = collections.deque()
        self._bytes_under_way = 0

    def submit(
        self, ticket: int, tensor: torch.Tensor, description: TensorDescription, stride: int
    ) -> None:
        batch, elements = self._batch(tensor.device), None
        if stride > 0:
            elements = to_host(
                tensor if stride == 1 else tensor.reshape(-1)[::stride], self._stream
            )
            batch.bytes += elements.nbytes
        self._summarizer.write(tensor, description, batch.rows, batch.used)
        batch.entries.append((ticket, batch.used, elements))
        batch.used += 1
        self._send_if_full(batch)

    def submit_elements(self, ticket: int, tensor: torch.Tensor) -> None:
        """Send a tensor without a summary."""
        batch = self._batch(tensor.device)
        batch.entries.append((ticket, None, to_host(tensor, self._stream)))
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
            for ticket, row, elements in batch.entries:
                summary = (
                    _native.Summary()
                    if row is None
                    else _native.summary_of_row(*batch.rows.addresses(row))
                )
                yield Arrival(
                    ticket, summary, None if elements is None else describe_dense(elements)
                )

    def _batch(self, device: torch.device) -> _Batch:
        if self._open is None:
            rows = Rows.empty(BATCH_ROWS, device)
            self._open = _Batch(rows, [], bytes=sum(part.nbytes for part in rows))
        return self._open

    def _send_if_full(self, batch: _Batch) -> None:
        if batch.used >= BATCH_ROWS or batch.bytes > BATCH_BYTES:
            self._send()

    def _send(self) -> None:
        batch, self._open = self._open, None
        if batch is None:
            return
        with on_stream(self._stream):
            batch.rows = Rows(*(to_host(part[: batch.used], self._stream) for part in batch.rows))
            batch.arrived = None if self._stream is None else self._stream.record_event()
        self._sent.append(batch)
        self._bytes_under_way += batch.bytes
