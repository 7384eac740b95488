"""Has tensors read again that a kernel outside the dispatcher may have written.

Triton and ctypes take a tensor's address, and NumPy its memory. An extension in C++ shows nothing,
but is called by a custom autograd function, a module or an optimizer.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import torch

from numprobe._native import Capture
from numprobe.adapter import Guard
from numprobe.models import Models
from numprobe.patch import Patch, Switch
from numprobe.torch import private
from numprobe.torch.versions import is_compiling

_Call = Callable[..., Any]


class RawKernels:
    def __init__(self, capture: Capture, enter_node: Callable[[Any], None]) -> None:
        self._capture = capture
        self._guard = Guard(capture)
        self._enter_node = enter_node
        self._exposed: weakref.WeakValueDictionary[int, torch.Tensor] = (
            weakref.WeakValueDictionary()
        )
        self._addresses: set[int] = set()
        self.patches: list[Switch] = [
            *private.patch_functions(self._wrap_function),
            *(Patch(torch.Tensor, name, self._wrap_access) for name in ("data_ptr", "numpy")),
        ]

    def finish_step(self, models: Models) -> None:
        """What a kernel has written last has no next use at which it would be read."""
        exposed, addresses = [*self._exposed.values()], self._addresses
        self._exposed.clear()
        self._addresses = set()
        if not addresses:
            return
        with private.without_overrides():
            models.record_final_state(
                lambda x: private.has_plain_memory(x) and private.address_of(x) in addresses
            )
            for tensor in exposed:
                self._capture.settle(tensor)

    def _wrap_access(self, original: _Call) -> _Call:
        def access(tensor: torch.Tensor, /, **kwargs: Any) -> Any:
            result = original(tensor, **kwargs)
            if not is_compiling() and type(tensor) in (torch.Tensor, torch.nn.Parameter):
                self._expose(tensor)
            return result

        return private.uncompiled(access, callees=False)

    @private.uncompiled
    def _expose(self, tensor: torch.Tensor) -> None:
        with self._guard, private.without_overrides():
            if private.has_plain_memory(tensor) and self._capture.is_active:
                self._exposed[id(tensor)] = tensor
                self._addresses.add(private.address_of(tensor))
                self._capture.expose(tensor)

    def _wrap_function(self, original: _Call) -> _Call:
        def apply(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
            result = original(owner, *args, **kwargs)
            if not is_compiling():
                self._reread(owner, args, result)
            return result

        return private.uncompiled(apply, callees=False)

    @private.uncompiled
    def _reread(self, owner: Any, args: tuple[Any, ...], result: Any) -> None:
        function = owner if isinstance(owner, type) else private.function_of(owner)
        if function.__module__.startswith("torch.") or private.is_tracing():
            return
        with self._guard, private.without_overrides():
            if (node := private.current_node()) is not None:
                self._enter_node(node)
            results = result if isinstance(result, tuple) else (result,)
            tensors = {"out": _activations(results), "args": _activations(args)}
            name = function.__name__ if function is owner else type(owner).__name__
            self._capture.reread(name, tensors, node is not None)


def _activations(values: tuple[Any, ...]) -> list[torch.Tensor]:
    plain = (value for value in values if type(value) is torch.Tensor)
    return [private.whole_of(tensor) for tensor in plain if private.has_plain_memory(tensor)]
