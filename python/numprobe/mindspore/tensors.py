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
from numprobe.frameworks import IMITATIONS
from numprobe.mindspore import private
from numprobe.mindspore.private import Tensor, address_of, node_of

_RENAMED_DTYPES = {"float8e4m3fn": "float8_e4m3fn", "float8e5m2": "float8_e5m2"}


class MindSporeBridge:
    def __init__(self, summaries: str = "auto") -> None:
        if summaries == "operators":
            raise ValueError(
                "summaries='operators' is for PyTorch. MindSpore's are taken on the host."
            )
        self.queue: DeviceQueue | None = None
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
        return TensorDescription(
            dtype,
            shape,
            Tensor.stride(tensor),
            address,
            Tensor.untyped_storage(tensor).data_ptr(),
            Tensor.device.__get__(tensor) == "CPU",
            is_computed=node is not None and not node.is_leaf(),
        )

    def to_host(self, tensor: Any) -> Any:
        return numpy.require(Tensor.asnumpy(tensor), requirements="C")

    def frame_role(self, code: CodeType) -> FrameRole:
        return frame_role(code, self._framework_code)

    def _name_dtype(self, dtype: object) -> str:
        name = self._dtype_names[dtype] = dtype_name(dtype)
        return name


def dtype_name(dtype: object) -> str:
    name = str(dtype).lower().removeprefix("mindspore.")
    return _RENAMED_DTYPES.get(name, name)


def describe_on_host(tensor: Any) -> tuple[Any, TensorDescription]:
    """The description holds while the first lives."""
    array = numpy.require(Tensor.asnumpy(tensor), requirements="C")
    return array, describe_array(array, dtype_name(tensor.dtype))


def array_of(tensor: Any) -> Any:
    """NumPy's files cannot hold bfloat16."""
    return (tensor.float() if tensor.dtype == mindspore.bfloat16 else tensor).asnumpy()


def describe_array(array: Any, dtype: str | None = None) -> TensorDescription:
    """For a contiguous NumPy array, whose bits are those of ``dtype`` if that is given."""
    return TensorDescription(dtype or array.dtype.name, array.shape, (), array.ctypes.data)
