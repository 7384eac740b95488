"""MindSpore's tensors as NumPy arrays on the host."""

from __future__ import annotations

from typing import Any

import mindspore
import numpy

from numprobe.adapter import TensorDescription
from numprobe.mindspore.private import Tensor

_RENAMED_DTYPES = {"float8e4m3fn": "float8_e4m3fn", "float8e5m2": "float8_e5m2"}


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
