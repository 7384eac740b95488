"""How the engine looks at PyTorch's tensors and frames."""

from __future__ import annotations

from collections.abc import Callable
from types import CodeType
from typing import Any

import torch

from numprobe.adapter import (
    DeviceQueue,
    FrameRole,
    PlainTensors,
    Shard,
    TensorDescription,
    folder_of,
    frame_role,
)
from numprobe.torch import private
from numprobe.torch.device.queue import TorchQueue
from numprobe.torch.fx_metadata import GRAPH_FILES, GraphLines
from numprobe.torch.memory import as_dense, describe_local, dtype_name, is_dense, is_quantised
from numprobe.torch.storages import StorageObjects
from numprobe.torch.versions import VERSION

_FRAMEWORK_CODE = (folder_of(torch),)
_COMPILERS = tuple(folder_of(torch) + name for name in private.COMPILER_FILES)


class TorchBridge:
    def __init__(self, summaries: str = "auto") -> None:
        self._reads_cpu_in_place = summaries != "operators"
        self._queue = TorchQueue(summaries, local_tensor)
        self.queue: DeviceQueue | None = self._queue
        self._storages = StorageObjects()
        self.origin_of = GraphLines().origin_of
        self.tensor_type: type = torch.Tensor
        self.plain: PlainTensors | None = PlainTensors(
            (torch.Tensor, torch.nn.Parameter),
            getattr(torch.Tensor, "__dlpack_c_exchange_api__", None),
            torch.Tensor.untyped_storage,
            torch.UntypedStorage.data_ptr,
            torch.UntypedStorage.nbytes,
            torch.Tensor.is_neg,
            self._reads_cpu_in_place,
        )
        self.is_grad_enabled: Callable[[], bool] = torch.is_grad_enabled
        self.setting_types: tuple[type, ...] = (
            torch.dtype,
            torch.device,
            torch.layout,
            torch.memory_format,
        )

    def describe(self, tensor: torch.Tensor) -> TensorDescription:
        with private.without_overrides():
            if torch.nn.parameter.is_lazy(tensor):
                return TensorDescription(dtype_name(tensor), (0,))
            description = describe_local(local := local_tensor(tensor))
            is_read_on_host = (
                not is_dense(local)
                or is_quantised(local)
                or (local.is_cpu and self._reads_cpu_in_place)
            )
            if description.storage is not None and not is_read_on_host:
                description = self._queue.placed(local, description)
            if VERSION < (2, 2) and isinstance(description.storage, torch.UntypedStorage):
                description = description._replace(storage=self._storages.of(description.storage))
            if _is_distributed(tensor):
                return description._replace(shard=_shard_of(tensor))
            return description

    def to_host(self, tensor: torch.Tensor) -> torch.Tensor:
        with private.without_overrides(), private.unobserved(), torch.no_grad():
            if is_quantised(local := local_tensor(tensor)):
                local = local.dequantize().to(torch.float32 if local.is_quantized else local.dtype)
            return as_dense(local.cpu()).resolve_conj().resolve_neg()

    def frame_role(self, code: CodeType) -> FrameRole:
        if code.co_filename.startswith(_COMPILERS) and code.co_name in private.COMPILER_FUNCTIONS:
            return FrameRole.COMPILER
        if code.co_filename.startswith(GRAPH_FILES):
            return FrameRole.GRAPH
        return frame_role(code, _FRAMEWORK_CODE)


def widened_dtype(dtype: torch.dtype) -> torch.dtype:
    if dtype.is_complex:
        return torch.complex128
    return torch.float64 if dtype.is_floating_point else dtype


def map_tensors(function: Callable[[torch.Tensor], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: map_tensors(function, item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map_tensors(function, item) for item in value)
    return function(value) if isinstance(value, torch.Tensor) else value


def _is_distributed(tensor: torch.Tensor) -> bool:
    return hasattr(type(tensor), "placements")


def local_tensor(tensor: torch.Tensor) -> torch.Tensor:
    if _is_distributed(tensor):
        tensor = private.local_part(tensor)
    return private.collective_result(tensor) if private.awaits_collective(type(tensor)) else tensor


def _shard_of(dtensor: Any) -> Shard | None:
    """None if every rank holds it all, or its part is not one box of the whole."""
    mesh = dtensor.device_mesh
    coordinate = mesh.get_coordinate()
    if coordinate is None:
        return None
    sizes, offset, partial = list(dtensor.shape), [0] * dtensor.ndim, False
    for axis, placement in enumerate(dtensor.placements):
        if placement.is_partial("sum"):
            partial = True
        elif type(placement).__name__ == "Shard":
            part = -(-sizes[placement.dim] // mesh.size(axis))
            start = min(part * coordinate[axis], sizes[placement.dim])
            offset[placement.dim] += start
            sizes[placement.dim] = min(part, sizes[placement.dim] - start)
        elif not placement.is_replicate():
            return None
    if not partial and sizes == list(dtensor.shape):
        return None
    return Shard(tuple(dtensor.shape), offset, partial)
