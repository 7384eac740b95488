"""How the engine looks at MindSpore's tensors and frames."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

import mindspore
import numpy

from numprobe.adapter import (
    DeviceQueue,
    FrameRole,
    PlainTensors,
    TensorDescription,
    folder_of,
    frame_role,
)
from numprobe.imports import IMITATIONS
from numprobe.mindspore import private
from numprobe.mindspore.device.queue import MindSporeQueue
from numprobe.mindspore.host import describe_array, dtype_name
from numprobe.mindspore.private import Tensor, address_of, node_of
from numprobe.silence import Silence


class MindSporeBridge:
    def __init__(self, summaries: str = "auto") -> None:
        if summaries == "operators" and not private.HAS_OPERATORS:
            raise ValueError(
                "summaries='operators' needs a MindSpore with dispatch modes, as 2.10."
            )
        self._place = summaries
        #: Entered while the bridge runs operators of its own.
        self.silence = Silence()
        self._queue = MindSporeQueue(self.silence)
        self.queue: DeviceQueue | None = self._queue
        self.tensor_type: type = Tensor
        self.is_grad_enabled: Callable[[], bool] = private.builds_graph
        self.setting_types: tuple[type, ...] = ()
        self.plain: PlainTensors | None = None
        self._dtype_names: dict[object, str] = {}
        packages = [sys.modules[name] for name in IMITATIONS if name in sys.modules]
        self._framework_code = tuple(map(folder_of, [mindspore, *packages]))

    def describe(self, tensor: Any) -> TensorDescription:
        if isinstance(tensor, numpy.ndarray):
            return describe_array(tensor)
        dtype = self._dtype_names.get(tensor._dtype) or self._name_dtype(tensor._dtype)
        shape = tensor._shape
        if 0 in shape:
            return TensorDescription(dtype, shape, storage=1)
        if tensor.init is not None and not tensor.init_finished:
            return TensorDescription(dtype, shape, problem="a parameter that is not initialised")
        if not private.HAS_OPERATORS:  # Nor do those releases tell where a tensor's memory is.
            return TensorDescription(dtype, shape, (), id(tensor), id(tensor), in_place=False)
        address = address_of(tensor)
        if not address:
            return TensorDescription(dtype, shape, problem="a tensor without memory")
        node = node_of(tensor)
        description = TensorDescription(
            dtype,
            shape,
            Tensor.stride(tensor),
            address,
            Tensor.untyped_storage(tensor).data_ptr(),
            Tensor.device.__get__(tensor) == "CPU",
            is_computed=node is not None and not node.is_leaf(),
        )
        on_host = self._place == "host" or (description.in_place and self._place == "auto")
        if on_host or not self._queue.takes(description):
            return description
        return description._replace(is_on_device=True, in_place=False)

    def to_host(self, tensor: Any) -> Any:
        return numpy.require(Tensor.asnumpy(tensor), requirements="C")

    def frame_role(self, code: CodeType) -> FrameRole:
        return frame_role(code, self._framework_code)

    def _name_dtype(self, dtype: object) -> str:
        name = self._dtype_names[dtype] = dtype_name(dtype)
        return name
