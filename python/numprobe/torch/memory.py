"""Where the elements of a PyTorch tensor lie."""

from __future__ import annotations

from typing import Any

import torch

from numprobe.adapter import TensorDescription
from numprobe.torch import private


def dtype_name(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def describe_local(tensor: torch.Tensor) -> TensorDescription:
    dtype = dtype_name(tensor)
    if tensor.is_nested:
        return TensorDescription(dtype, (), problem="a nested tensor")
    shape = tuple(tensor.shape)
    if tensor.is_meta:
        return TensorDescription(dtype, shape)
    if tensor.layout != torch.strided:
        return TensorDescription(dtype, shape, problem=f"layout {tensor.layout}")
    is_wrapper = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    if is_wrapper or not private.has_plain_memory(tensor):
        return TensorDescription(dtype, shape, problem=f"a {type(tensor).__name__} without memory")
    storage = tensor.untyped_storage()
    strides = tensor.stride()
    last = tensor.storage_offset() + sum((n - 1) * s for n, s in zip(shape, strides, strict=True))
    if tensor.numel() > 0 and (last + 1) * tensor.element_size() > storage.nbytes():
        return TensorDescription(dtype, shape)  # Sharded training has freed its storage.
    if tensor.is_conj() or tensor.is_neg():  # Its elements are not those in its memory.
        return TensorDescription(dtype, shape, strides, tensor.data_ptr(), tensor, False)
    return TensorDescription(dtype, shape, strides, tensor.data_ptr(), storage, tensor.is_cpu)


def describe_on_host(tensor: torch.Tensor) -> tuple[Any, TensorDescription]:
    """The description holds while the first lives."""
    host = tensor.detach().cpu().resolve_conj().resolve_neg()
    host = host if host.layout == torch.strided else host.to_dense()
    if not private.has_plain_memory(host):  # Zeros that have none.
        host = torch.zeros(host.shape, dtype=host.dtype)
    return host, describe_local(host)


def describe_dense(tensor: torch.Tensor) -> TensorDescription:
    """For a tensor of numprobe's own, which the description keeps alive."""
    shape = tuple(tensor.shape)
    return TensorDescription(dtype_name(tensor), shape, tensor.stride(), tensor.data_ptr(), tensor)
