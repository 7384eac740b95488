"""Where the elements of a PyTorch tensor lie."""

from __future__ import annotations

from typing import Any

import torch

from numprobe.adapter import TensorDescription
from numprobe.torch import private

#: Of a sparse or nested tensor, which is copied to be read.
_MOST_DENSE_ELEMENTS = 1 << 26


def dtype_name(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def is_dense(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested


def is_quantised(tensor: torch.Tensor) -> bool:
    """Whether it is read through ``dequantize``, as the tensors of torch.ao and torchao are."""
    return tensor.is_quantized or type(tensor).dequantize is not torch.Tensor.dequantize


def as_dense(tensor: torch.Tensor) -> torch.Tensor:
    """A nested tensor becomes the elements of its parts in a row."""
    if tensor.is_nested:
        return torch.cat([part.flatten() for part in tensor.detach().unbind()])
    return tensor if is_dense(tensor) else private.checked_sparse(tensor.detach()).to_dense()


def describe_local(tensor: torch.Tensor) -> TensorDescription:
    dtype = dtype_name(tensor)
    shape = (tensor.numel(),) if tensor.is_nested else tuple(tensor.shape)
    if tensor.is_meta:
        return TensorDescription(dtype, shape)
    if is_quantised(tensor):
        dtype = "float32" if tensor.is_quantized else dtype
        return TensorDescription(dtype, shape, (), id(tensor), tensor, False)
    if not is_dense(tensor):
        if tensor.numel() > _MOST_DENSE_ELEMENTS or tensor.is_mkldnn:
            return TensorDescription(dtype, shape, problem=f"layout {tensor.layout}")
        # It is read from a dense copy, so the address has only to be the same each time.
        return TensorDescription(dtype, shape, (), id(tensor), tensor, False)
    is_wrapper = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    if is_wrapper or not private.has_plain_memory(tensor):
        return TensorDescription(dtype, shape, problem=f"a {type(tensor).__name__} without memory")
    storage = tensor.untyped_storage()
    strides = tensor.stride()
    last = tensor.storage_offset() + sum((n - 1) * s for n, s in zip(shape, strides))
    if tensor.numel() > 0 and (last + 1) * tensor.element_size() > storage.nbytes():
        return TensorDescription(dtype, shape)  # Sharded training has freed its storage.
    if tensor.is_conj() or tensor.is_neg():  # Its elements are not those in its memory.
        return TensorDescription(dtype, shape, strides, private.address_of(tensor), tensor, False)
    return TensorDescription(
        dtype, shape, strides, private.address_of(tensor), storage, tensor.is_cpu
    )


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
    return TensorDescription(
        dtype_name(tensor), shape, tensor.stride(), private.address_of(tensor), tensor
    )
