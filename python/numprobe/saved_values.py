"""What the user saves, in the forms that the engine reads."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from numprobe._native import Capture
from numprobe.adapter import TensorDescription

_MAX_NESTING = 8


def readable(capture: Capture, value: Any, tensor_type: type, depth: int = 0) -> object:
    """NumPy's arrays become tensors. So does any other object, but as one that cannot be read."""
    if isinstance(value, (tensor_type, bool, int, float, complex, str, type(None))):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, (Mapping, type)):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, (Mapping, list, tuple)):
        if depth > _MAX_NESTING:  # The engine counts it as a gap.
            return value
        if isinstance(value, Mapping):
            return {key: readable(capture, v, tensor_type, depth + 1) for key, v in value.items()}
        return [readable(capture, item, tensor_type, depth + 1) for item in value]
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        if value.ndim == 0 or value.dtype.kind not in "biufc":
            return readable(capture, value.tolist(), tensor_type, depth + 1)
        array = value.astype(value.dtype.newbyteorder("="), order="C")
        description = TensorDescription(array.dtype.name, array.shape, (), array.ctypes.data)
        return capture.freeze(description, True)
    if isinstance(value, (bytes, range)) or type(value).__name__ in ("dtype", "device"):
        return str(value)
    capture.add_gap("saved values not read", f"a {type(value).__name__}")
    return capture.freeze(TensorDescription("", ()), False)
