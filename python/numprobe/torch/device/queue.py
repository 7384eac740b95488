"""PyTorch's ``DeviceQueue``."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator

import torch

from numprobe import _native
from numprobe.adapter import Arrival, TensorDescription
from numprobe.device.row_sketches import OperatorRowSketches
from numprobe.torch import private
from numprobe.torch.device.cuda import is_capturing
from numprobe.torch.device.portable import TorchArrays
from numprobe.torch.device.streams import current_stream
from numprobe.torch.device.trial import Lane, Way, way_for


class TorchQueue:
    def __init__(self, place: str, local_part: Callable[[torch.Tensor], torch.Tensor]) -> None:
        """``place`` is the option ``summaries``."""
        self._place = place
        self._local_part = local_part
        self._ways: dict[torch.device, Way | None] = {}
        self._lanes: dict[tuple[torch.device, torch.Stream | None], Lane] = {}
        self._row_sketches: dict[torch.device, OperatorRowSketches] = {}
        self._tickets = itertools.count(1)

    def placed(self, tensor: torch.Tensor, description: TensorDescription) -> TensorDescription:
        """``description``, marked if the summary is to be taken where the tensor lies."""
        device = tensor.device
        if is_capturing(device):
            return TensorDescription(*description[:2], problem="used in capturing a graph")
        is_lazy = description.storage is tensor
        if self._place == "host" or not _native.is_summarised(description.dtype) or is_lazy:
            return description
        if device not in self._ways:
            with _unseen():
                found = way_for(device, allows_kernel=self._place == "auto")
            self._ways[device] = found
        if self._ways[device] is None:
            return description
        return description._replace(is_on_device=True, in_place=False)

    def submit(
        self, tensor: torch.Tensor, description: TensorDescription, stride: int
    ) -> int | None:
        if is_capturing(tensor.device):
            return None
        with _unseen():
            local, ticket = self._local_part(tensor), next(self._tickets)
            self._lane_on(local.device).submit(ticket, local, description, stride)
        return ticket

    def submit_rows(
        self, tensor: torch.Tensor, description: TensorDescription, width: int, buckets: int
    ) -> int | None:
        if is_capturing(tensor.device):
            return None
        with _unseen():
            local, ticket = self._local_part(tensor), next(self._tickets)
            device = local.device
            if device not in self._row_sketches:
                self._row_sketches[device] = OperatorRowSketches(
                    TorchArrays(device, current_stream(device))
                )
            sketches = self._row_sketches[device].of(local, description.dtype, width, buckets)
            self._lane_on(device).submit_elements(ticket, sketches)
        return ticket

    def _lane_on(self, device: torch.device) -> Lane:
        key = (device, current_stream(device))
        if (lane := self._lanes.get(key)) is None:
            way = self._ways[device]
            assert way is not None
            lane = self._lanes[key] = way(key[1])
        return lane

    def collect(self, waits: bool) -> list[Arrival]:
        # Even asking after an event would spoil a graph that is being captured.
        lanes = [
            lane
            for (device, _), lane in self._lanes.items()
            if (waits or not lane.is_quiet) and not is_capturing(device)
        ]
        if not lanes:
            return []
        with _unseen():
            return [arrival for lane in lanes for arrival in lane.collect(waits=waits)]


@contextlib.contextmanager
def _unseen() -> Iterator[None]:
    with (
        private.without_overrides(),
        private.unobserved(),
        private.without_transforms(),
        private.without_autocast(),
        torch.inference_mode(),
    ):
        yield
