"""Gradients that operators do not show: of named values, and of modules at level "module".

Tensor hooks and node pre-hooks only look at a gradient. Module backward hooks would add nodes to
the graph, which reorders sums and breaks in-place operators.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch.utils.hooks import RemovableHandle

from numprobe._native import Capture, Kind, Phase, Ticket
from numprobe.torch import private

_Listener = Callable[[torch.Tensor | None], None]
#: Registers a listener for the gradient of a tensor as it was when the edge was taken.
_Edge = Callable[[_Listener], RemovableHandle]
_MAX_NESTING = 8


class GradientTaps:
    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self._handles: list[RemovableHandle] = []

    def clear(self) -> None:
        for handle in self._handles:
            handle.remove()
        self._handles.clear()

    def edges_of(self, values: Mapping[str, object]) -> dict[str, _Edge]:
        if not torch.is_grad_enabled():
            return {}
        return {name: _edge(tensor) for name, tensor in _differentiable(values, "", 0)}

    def tap_saved(self, ticket: Ticket, name: str, value: object) -> None:
        def record(label: str, gradient: torch.Tensor | None) -> None:
            values = {label: gradient}
            self._capture.snapshot(Kind.SAVED, name, None, values, Phase.BACKWARD, forward=ticket)

        self._listen(self.edges_of({"out": value}), record)

    def tap_module(
        self, ticket: Ticket, name: str, path: str | None, inputs: dict[str, _Edge], result: object
    ) -> None:
        """Record a backward call that leads from the results' gradients to each input's."""
        arrived: dict[str, torch.Tensor | None] = {}
        waiting: set[str] = set()

        def record(label: str | None, gradient: torch.Tensor | None) -> None:
            call = self._capture.begin(
                Kind.MODULE, name, path, arrived, Phase.BACKWARD, forward=ticket
            )
            self._capture.end(call, {label or "out": gradient})
            waiting.discard(label)
            if not waiting:
                arrived.clear()

        def arrive(label: str, gradient: torch.Tensor | None) -> None:
            arrived[label] = gradient
            waiting.update(inputs)
            if not inputs:
                record(None, None)

        self._listen(self.edges_of({"out": result}), arrive)
        self._listen(inputs, record)

    def _listen(
        self, edges: dict[str, _Edge], listener: Callable[[str, torch.Tensor | None], None]
    ) -> None:
        for label, edge in edges.items():
            self._handles.append(edge(lambda gradient, label=label: listener(label, gradient)))  # type: ignore[misc]


def _edge(tensor: torch.Tensor) -> _Edge:
    node, position = tensor.grad_fn, tensor.output_nr

    def register(listener: _Listener) -> RemovableHandle:
        if node is None:
            hook = private.uncompiled(lambda gradient: listener(gradient))
            return tensor.register_hook(torch.utils.hooks.unserializable_hook(hook))  # type: ignore[no-any-return]
        return node.register_prehook(private.uncompiled(lambda all_: listener(all_[position])))

    return register


def _differentiable(value: object, name: str, depth: int) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        if value.requires_grad:
            yield name, value
    elif isinstance(value, Mapping | list | tuple) and depth <= _MAX_NESTING:
        items: Any = value.items() if isinstance(value, Mapping) else enumerate(value)
        for key, item in items:
            yield from _differentiable(item, f"{name}.{key}".lstrip("."), depth + 1)
