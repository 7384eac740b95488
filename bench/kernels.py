"""Sees each kernel's result below the tool under test, where a faulty chip would change it."""

from __future__ import annotations

import bisect
from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


@dataclass(frozen=True)
class Call:
    phase: str
    module: str
    op: str
    occurrence: int


class _Places:
    """Knows which module the running operator belongs to, without asking the tool under test."""

    def __init__(self, model: nn.Module) -> None:
        self._stack = [""]
        self._first_nodes = [0]
        self._owners = [""]
        for path, module in model.named_modules():
            module.register_forward_pre_hook(lambda *_, path=path: self._move(path))
            module.register_forward_hook(lambda *_: self._move(None))

    def _move(self, entered: str | None) -> None:
        self._stack = self._stack[:-1] if entered is None else [*self._stack, entered]
        self._first_nodes.append(torch.autograd._get_sequence_nr())
        self._owners.append(self._stack[-1])

    def current(self) -> tuple[str, str] | None:
        node = torch._C._current_autograd_node()
        if node is None:
            return ("forward", self._stack[-1]) if self._stack[1:] else None
        if hasattr(node, "variable"):
            return None
        return "backward", self._owners[bisect.bisect(self._first_nodes, node._sequence_nr()) - 1]


class Kernels(TorchDispatchMode):
    """Hands ``visit`` each call of the model that computes a floating-point tensor."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self._places = _Places(model)
        self._counts: Counter[tuple[str, str, str]] = Counter()

    def visit(self, call: Call, output: Tensor) -> None:
        raise NotImplementedError

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        place = self._places.current()
        output = next((leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor)), None)
        if place is not None and output is not None and _is_computed(op, args, output):
            key = (*place, str(op.overloadpacket))
            self.visit(Call(*key, self._counts[key]), output)
            self._counts[key] += 1
        return result


def _is_computed(op: Any, args: Any, output: Tensor) -> bool:
    if not output.is_floating_point() or "empty" in op.name():
        return False
    if torch.Tag.inplace_view in op.tags:
        return False
    memory = output.untyped_storage().data_ptr()
    return op._schema.is_mutable or all(
        leaf.untyped_storage().data_ptr() != memory
        for leaf in tree_leaves(args)
        if isinstance(leaf, Tensor)
    )


def ordinary(values: Tensor) -> Tensor:
    """In float64, with zeros for mask values, which a relative error would make infinite."""
    return values.double().where(values.abs() < torch.finfo(values.dtype).max / 2, 0.0)


class Survey(Kernels):
    def __init__(self, model: nn.Module) -> None:
        super().__init__(model)
        self.calls: list[Call] = []

    def visit(self, call: Call, output: Tensor) -> None:
        if ordinary(output).any():
            self.calls.append(call)
