"""MindSpore's ``DeviceQueue``."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import mindspore

from numprobe import _native
from numprobe.adapter import Arrival, Shard, TensorDescription
from numprobe.device.portable import PortableLane
from numprobe.device.row_sketches import OperatorRowSketches
from numprobe.device.trial import first_that_works
from numprobe.mindspore import private
from numprobe.mindspore.device.arrays import MindSporeArrays, alias_of
from numprobe.mindspore.host import describe_on_host
from numprobe.silence import Silence


class MindSporeQueue:
    def __init__(self, silence: Silence) -> None:
        self._silence = silence
        self._tickets = itertools.count(1)
        self._lane = PortableLane(MindSporeArrays())
        self._row_sketches = OperatorRowSketches(MindSporeArrays())

    def takes(self, description: TensorDescription) -> bool:
        is_plain = not description.dtype.startswith(("complex", "float8"))
        return is_plain and _native.is_summarised(description.dtype) and self._works

    def submit(self, tensor: Any, description: TensorDescription, stride: int) -> int:
        with self._unseen():
            self._lane.submit(ticket := next(self._tickets), alias_of(tensor), description, stride)
        return ticket

    def submit_rows(
        self, tensor: Any, description: TensorDescription, width: int, buckets: int
    ) -> int:
        with self._unseen():
            sketches = self._row_sketches.of(alias_of(tensor), description.dtype, width, buckets)
            self._lane.submit_elements(ticket := next(self._tickets), sketches)
        return ticket

    def collect(self, waits: bool) -> list[Arrival]:
        with self._unseen():
            return list(self._lane.collect(waits=waits))

    @functools.cached_property
    def _works(self) -> bool:
        ways = {"MindSpore's operators": PortableLane(MindSporeArrays())}
        with self._unseen():
            device = mindspore.get_context("device_target")
            return first_that_works(ways, device, _floats, agrees) is not None

    @contextlib.contextmanager
    def _unseen(self) -> Iterator[None]:
        with self._silence, private.noting_gradients(False):
            yield


def agrees(lane: PortableLane, tensor: Any, shard: Shard | None = None) -> bool:
    _array, description = describe_on_host(tensor)
    description = description._replace(shard=shard)
    lane.submit(0, tensor, description, 0)
    (arrival,) = lane.collect(waits=True)
    return arrival.summary.agrees_with(description)


def _floats(values: list[float]) -> Any:
    return mindspore.Tensor(values, mindspore.float32)
