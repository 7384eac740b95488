"""MindSpore's ``DeviceQueue``. It waits for the device once for each batch."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import mindspore
import numpy
from mindspore import ops

from numprobe import _native
from numprobe.adapter import Arrival, Shard, TensorDescription
from numprobe.device.batches import BATCH_BYTES, BATCH_ROWS
from numprobe.device.operators import OperatorSummary
from numprobe.device.row_sketches import OperatorRowSketches
from numprobe.device.trial import first_that_works
from numprobe.mindspore import private
from numprobe.mindspore.device.arrays import MindSporeArrays
from numprobe.mindspore.host import describe_on_host
from numprobe.silence import Silence


class MindSporeQueue:
    def __init__(self, silence: Silence) -> None:
        self._silence = silence
        self._tickets = itertools.count(1)
        self._batch = _Batch()
        self._row_sketches = OperatorRowSketches(MindSporeArrays(mindspore.float32))

    def takes(self, description: TensorDescription) -> bool:
        is_plain = not description.dtype.startswith(("complex", "float8"))
        return is_plain and _native.is_summarised(description.dtype) and self._summary is not None

    def submit(self, tensor: Any, description: TensorDescription, stride: int) -> int:
        assert self._summary is not None
        with self._unseen():
            self._batch.add(
                ticket := next(self._tickets), self._summary, tensor, description, stride
            )
        return ticket

    def submit_rows(
        self, tensor: Any, description: TensorDescription, width: int, buckets: int
    ) -> int:
        with self._unseen():
            sketches = self._row_sketches.of(_alias(tensor), description.dtype, width, buckets)
            self._batch.add_elements(ticket := next(self._tickets), sketches)
        return ticket

    def collect(self, waits: bool) -> list[Arrival]:
        if not waits and not self._batch.is_full:
            return []
        batch, self._batch = self._batch, _Batch()
        with self._unseen():
            return list(batch.fetch())

    @functools.cached_property
    def _summary(self) -> OperatorSummary | None:
        device = mindspore.get_context("device_target")
        # Ascend computes float64 as float32.
        widest = mindspore.float32 if device == "Ascend" else mindspore.float64
        ways: dict[str, Callable[[], OperatorSummary]] = {
            "MindSpore's operators": lambda: OperatorSummary(MindSporeArrays(widest))
        }
        with self._unseen():
            return first_that_works(ways, device, _floats, agrees)

    @contextlib.contextmanager
    def _unseen(self) -> Iterator[None]:
        with self._silence, private.noting_gradients(False):
            yield


class _Batch:
    def __init__(self) -> None:
        self._rows: list[tuple[Any, Any]] = []
        #: For each tensor: its ticket, first row, count of rows, and a copy of its elements.
        self._entries: list[tuple[int, int, int, Any]] = []
        self._bytes = 0

    @property
    def is_full(self) -> bool:
        return len(self._rows) >= BATCH_ROWS or self._bytes > BATCH_BYTES

    def add(
        self,
        ticket: int,
        summary: OperatorSummary,
        tensor: Any,
        description: TensorDescription,
        stride: int,
    ) -> None:
        own = _alias(tensor)
        rows, elements = list(summary.rows(own, description)), None
        if stride > 0:
            elements = (own if stride == 1 else own.reshape(-1)[::stride]).copy()
            self._bytes += elements.nbytes
        self._entries.append((ticket, len(self._rows), len(rows), elements))
        self._rows += rows

    def add_elements(self, ticket: int, elements: Any) -> None:
        """For a tensor without a summary."""
        self._entries.append((ticket, 0, 0, elements))
        self._bytes += elements.nbytes

    def fetch(self) -> Iterator[Arrival]:
        counts = figures = numpy.empty(0)
        if self._rows:
            counts, figures = (ops.stack(part).asnumpy() for part in zip(*self._rows))
        figures = figures.astype(numpy.float64)
        for ticket, first, count, elements in self._entries:
            array, described = (None, None) if elements is None else describe_on_host(elements)
            addresses = counts[first:].ctypes.data, figures[first:].ctypes.data
            yield Arrival(ticket, *addresses, count, described, (counts, figures, array))


def agrees(summary: OperatorSummary, tensor: Any, shard: Shard | None = None) -> bool:
    (_array, description), batch = describe_on_host(tensor), _Batch()
    description = description._replace(shard=shard)
    batch.add(0, summary, tensor, description, 0)
    (arrival,) = batch.fetch()
    return _native.rows_agree(description, arrival.counts, arrival.figures, arrival.rows)


def _alias(tensor: Any) -> Any:
    """A kernel moves a view that it needs contiguous, which must not happen to the user's."""
    return ops.broadcast_to(tensor, (1, *tensor.shape)).squeeze(0)


def _floats(values: list[float]) -> Any:
    return mindspore.Tensor(values, mindspore.float32)
