"""What perturbing needs of PyTorch. It runs inside the dispatch mode, below autograd."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from numprobe import _native
from numprobe._native import Ticket
from numprobe.adapter import TensorDescription
from numprobe.perturbation import Perturber
from numprobe.torch.memory import describe_on_host
from numprobe.torch.operators import is_written
from numprobe.torch.private import Signature

_WIDER = {
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
    torch.float32: torch.float64,
    torch.complex64: torch.complex128,
}
_NARROW = (torch.float16, torch.bfloat16)


class Perturbable:
    """Stands for an operator's function."""

    def __init__(self, perturber: Perturber, signature: Signature) -> None:
        self._perturber = perturber
        self._function = signature.function
        self._names = [parameter.name for parameter in signature.parameters]
        self._written = [p.name for p in signature.parameters if is_written(signature, p)]
        self._is_attention = "attention" in signature.name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def perturbed(self, ticket: Ticket, args: tuple[Any, ...], kwargs: Any) -> Any:
        by_position = self._names[: len(args)]
        arguments = dict(zip(by_position, args)) | (kwargs or {})

        def operation(given: dict[str, Any]) -> Any:
            if given is not arguments and ticket.name != "aten._to_copy":
                given = _of_one_width(given, arguments)
            keywords = {name: given[name] for name in kwargs or ()}
            return self._function(*(given[name] for name in by_position), **keywords)

        draws = bool(ticket.flags & _native.RANDOM)
        draws = draws and (not self._is_attention or arguments.get("dropout_p", 0) > 0)
        written = [name for name in self._written if name in arguments]
        return self._perturber.run(ticket, operation, arguments, written, draws)


def _of_one_width(given: dict[str, Any], plain: dict[str, Any]) -> dict[str, Any]:
    """A kernel for narrow types takes its statistics in float32, and so does that for float32."""
    dtypes = {value.dtype for value in plain.values() if isinstance(value, torch.Tensor)}
    if dtypes.isdisjoint(_NARROW):
        return given
    return given | {
        name: False if name == "half_to_float" else value.float()
        for name, value in given.items()
        if name == "half_to_float"
        or getattr(value, "dtype", None) == torch.float64 != plain[name].dtype
    }


class TorchTensors:
    def is_inexact(self, value: object) -> bool:
        is_plain = type(value) in (torch.Tensor, torch.nn.Parameter)
        return is_plain and (value.is_floating_point() or value.is_complex()) and not value.is_meta  # type: ignore[attr-defined]

    def copy(self, value: Any) -> Any:
        return value.clone() if isinstance(value, torch.Tensor) else value

    def widened(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value.to(_WIDER.get(value.dtype, value.dtype))
        return _WIDER.get(value, value) if isinstance(value, torch.dtype) else value

    def on_cpu(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value.to("cpu", torch.float32 if value.dtype in _NARROW else value.dtype)
        if isinstance(value, torch.dtype) and value in _NARROW:
            return torch.float32
        return torch.device("cpu") if isinstance(value, torch.device) else value

    def changed(self, tensor: Any, change: Callable[[TensorDescription], None]) -> Any:
        host = tensor.to("cpu", memory_format=torch.contiguous_format, copy=True)
        host, description = describe_on_host(host)
        change(description)
        return torch.empty_like(tensor).copy_(host)

    def on_host(self, tensor: Any) -> tuple[object, TensorDescription]:
        return describe_on_host(tensor)

    def assign(self, tensor: Any, source: Any) -> None:
        if tensor.shape == source.shape:
            tensor.copy_(source)
