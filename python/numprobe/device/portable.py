"""The summary from a framework's own operators, for any device. docs/devices.md has the method."""

from __future__ import annotations

import array
import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from numprobe import _native
from numprobe.adapter import Arrival, Shard, TensorDescription
from numprobe.device.arrays import Arrays, Transfer
from numprobe.device.batches import BATCH_BYTES, BATCH_ROWS, MOST_BYTES_UNDER_WAY
from numprobe.device.pieces import GROUP, LANES, Piece, pieces_of, whole

#: A piece needs 28 bytes for each element while it is summed.
PIECE = 1 << 22
#: Up to here a tensor is hardly larger than its sums, and travels itself.
SMALL = 2 * GROUP
_SUMMED_TYPES = ("float32", "float16", "bfloat16")
_MOST_TABLE_BLOCKS = 1 << 22

_Take = Callable[[Sequence[TensorDescription]], None]


@dataclasses.dataclass
class _Job:
    ticket: int
    summary: _native.Summary = dataclasses.field(default_factory=_native.Summary)
    elements: TensorDescription | None = None
    #: Shipments under way, and one more while it is being submitted.
    awaited: int = 1


@dataclasses.dataclass
class _Batch:
    groups: dict[Any, list[Any]] = dataclasses.field(default_factory=dict)
    group_bytes: dict[Any, int] = dataclasses.field(default_factory=dict)
    #: With each tensor's dtype, offset in bytes, and count.
    shipments: list[tuple[_Job, _Take, list[tuple[Any, int, int]]]] = dataclasses.field(
        default_factory=list
    )
    bytes: int = 0


class PortableLane:
    """The way from one stream to the host."""

    def __init__(self, arrays: Arrays, piece: int = PIECE) -> None:
        self._arrays = arrays
        self._piece = piece
        self._open = _Batch()
        self._sent: collections.deque[tuple[_Batch, Transfer]] = collections.deque()
        self._bytes_under_way = 0
        self._arrivals: list[Arrival] = []
        self._tables: dict[tuple[tuple[int, ...], int], Sequence[Any]] = {}
        self._table_blocks = 0

    @property
    def is_quiet(self) -> bool:
        return not (self._sent or self._arrivals)

    def submit(self, ticket: int, tensor: Any, description: TensorDescription, stride: int) -> None:
        job, shape = _Job(ticket), tuple(description.shape)
        if stride > 1:
            sample = self._arrays.flat_copy(tensor.reshape(-1)[::stride])
            self._ship(job, [sample], lambda host: setattr(job, "elements", host[0]))
        if stride == 1 or math.prod(shape) <= SMALL or description.dtype not in _SUMMED_TYPES:
            flat = self._arrays.flat_copy(tensor)
            self._read_on_host(job, flat, shape, description.shard, keeps=stride == 1)
        else:
            tensor = tensor.reshape(shape) if tuple(tensor.shape) != shape else tensor
            if description.shard is None and tensor.is_contiguous():
                tensor = tensor.reshape(-1)
            for piece in pieces_of(tensor, description.shard or whole(tensor.shape), self._piece):
                self._sum(job, piece, description.dtype)
        self._count_down(job)

    def submit_elements(self, ticket: int, tensor: Any) -> None:
        """Send a tensor of numprobe's own, without a summary."""
        job, shape = _Job(ticket, awaited=0), tuple(tensor.shape)

        def take(host: Sequence[TensorDescription]) -> None:
            job.elements = host[0]._replace(shape=shape)

        self._ship(job, [tensor.reshape(-1)], take)

    def collect(self, *, waits: bool) -> Iterator[Arrival]:
        while waits and (self._open.shipments or self._sent):
            self._send()
            self._receive(0)
        self._receive(MOST_BYTES_UNDER_WAY)
        arrivals, self._arrivals = self._arrivals, []
        return iter(arrivals)

    def _read_on_host(
        self, job: _Job, flat: Any, shape: Sequence[int], shard: Shard | None, keeps: bool = False
    ) -> None:
        def take(host: Sequence[TensorDescription]) -> None:
            elements = host[0]._replace(shape=shape, shard=shard)
            job.summary += _native.summary_on_host(elements)
            job.elements = elements if keeps else job.elements

        self._ship(job, [flat], take)

    def _sum(self, job: _Job, piece: Piece, dtype: str) -> None:
        flat, (runs, length) = self._arrays.flat_copy(piece.tensor), piece.runs()
        shape, shard = tuple(piece.tensor.shape), piece.shard
        if len(runs) == 1:  # What lies before and after its whole groups goes to the host.
            head = min(-runs[0] % LANES, length)
            end = length - (length - head) % GROUP
            line = [math.prod(shard.whole_shape)]
            for first, last in ((0, head), (end, length)):
                if first < last:
                    place = Shard(line, [runs[0] + first], False)
                    self._read_on_host(job, flat[first:last], [last - first], place)
            if head == end:
                return
            flat, runs, length = flat[head:end], [runs[0] + head], end - head
            shape, shard = (length,), Shard(line, runs, False)
        if flat.shape[0] % GROUP or length % LANES or any(run % LANES for run in runs):
            self._read_on_host(job, flat, shape, shard)
            return

        def take(host: Sequence[TensorDescription]) -> None:
            summary = _native.summary_of_piece(dtype, flat.shape[0], host)
            if summary is None:  # Rare, so the device does not look for NaN, Inf and masks.
                self._read_on_host(job, flat, shape, shard)
            else:
                job.summary += summary

        self._ship(job, self._sums_of(flat, runs, length // LANES), take, flat.nbytes)

    def _sums_of(self, flat: Any, runs: list[int], blocks_in_run: int) -> list[Any]:
        arrays, blocks = self._arrays, flat.shape[0] // LANES
        sign_bytes, factors, rows = self._tables_for(runs, blocks_in_run)
        row_count = -(-blocks // _native.RUN_BLOCKS) * LANES
        signs = self._signs, sign_bytes[: 8 * blocks], rows[:blocks]
        sums = [
            *arrays.statistics(flat.reshape(-1, 1024)),
            arrays.signed_sums(flat.reshape(blocks, LANES), *signs, row_count),
            arrays.byte_products(
                flat.reshape(-1, _native.GROUP_BLOCKS, LANES),
                factors[: 8 * blocks].reshape(-1, _native.GROUP_BLOCKS, 8),
            ),
        ]
        return [one.reshape(-1) for one in sums]

    @functools.cached_property
    def _signs(self) -> Any:
        """For each byte, its eight factors of 1 or -1."""
        signs = (1 - 2 * (byte >> 7 - bit & 1) for byte in range(256) for bit in range(8))
        return self._arrays.table(bytearray(array.array("f", signs)), "float32").reshape(256, 8)

    def _tables_for(self, runs: list[int], length: int) -> Sequence[Any]:
        if len(runs) == 1 and runs[0] % self._piece == 0:  # Nearly all tensors share these.
            length = self._piece // LANES
        key = tuple(run // LANES for run in runs), length
        if (tables := self._tables.get(key)) is None:
            types = "int32", "float32", "int32"
            tables = [*map(self._arrays.table, _native.block_tables(*key), types)]
            if self._table_blocks + len(runs) * length <= _MOST_TABLE_BLOCKS:
                self._table_blocks += len(runs) * length
                self._tables[key] = tables
        return tables

    def _ship(self, job: _Job, tensors: Sequence[Any], take: _Take, held_bytes: int = 0) -> None:
        batch, places = self._open, []
        job.awaited += 1
        for tensor in tensors:
            dtype, size = tensor.dtype, tensor.nbytes
            offset = batch.group_bytes.get(dtype, 0)
            batch.groups.setdefault(dtype, []).append(tensor)
            batch.group_bytes[dtype] = offset + size
            batch.bytes += size
            places.append((dtype, offset, tensor.shape[0]))
        batch.bytes += held_bytes
        batch.shipments.append((job, take, places))
        if len(batch.shipments) >= BATCH_ROWS or batch.bytes > BATCH_BYTES:
            self._send()
            self._receive(MOST_BYTES_UNDER_WAY)

    def _send(self) -> None:
        batch, self._open = self._open, _Batch()
        if batch.shipments:
            self._sent.append((batch, self._arrays.send([*batch.groups.values()])))
            self._bytes_under_way += batch.bytes
            batch.groups.clear()

    def _receive(self, most_bytes_left: int) -> None:
        """Takes in what has arrived, and waits while more than so much is under way."""
        while self._sent and (
            not most_bytes_left
            or self._bytes_under_way > most_bytes_left
            or self._sent[0][1].is_done()
        ):
            batch, transfer = self._sent.popleft()
            self._bytes_under_way -= batch.bytes
            groups = dict(zip(batch.group_bytes, transfer.wait()))
            for job, take, places in batch.shipments:
                take([_part_of(groups[dtype], offset, count) for dtype, offset, count in places])
                self._count_down(job)

    def _count_down(self, job: _Job) -> None:
        job.awaited -= 1
        if job.awaited == 0:
            self._arrivals.append(Arrival(job.ticket, job.summary, job.elements))


def _part_of(group: TensorDescription, offset: int, count: int) -> TensorDescription:
    return TensorDescription(group.dtype, (count,), (), group.address + offset, group.storage)
