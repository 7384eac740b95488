"""Gradients that operators do not show: of named values, and of modules at level "module".

Tensor hooks and node pre-hooks only look at a gradient. Module backward hooks would add nodes to
the graph, which reorders sums and breaks in-place operators.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

from numprobe._native import Capture, Kind, Phase, Ticket


class Handle(Protocol):
    def remove(self) -> None: ...


Listener = Callable[[Any], None]
#: Registers a listener for the gradient of a tensor as it was when the edge was taken.
Edge = Callable[[Listener], Handle]
_MAX_NESTING = 8


class GradientTaps:
    def __init__(self, capture: Capture, edge_of: Callable[[object], Edge | None]) -> None:
        """``edge_of`` gives None for a value that no gradient will reach."""
        self._capture = capture
        self._edge_of = edge_of
        self._handles: list[Handle] = []

    def clear(self) -> None:
        for handle in self._handles:
            handle.remove()
        self._handles.clear()

    def edges_of(self, values: Mapping[str, object]) -> dict[str, Edge]:
        return {name: edge for name, value in leaves(values) if (edge := self._edge_of(value))}

    def save(self, name: str, value: object) -> None:
        """Record a named value, and its gradient when that arrives."""
        ticket = self._capture.snapshot(Kind.SAVED, name, None, {"out": value})

        def record(label: str, gradient: object) -> None:
            values = {label: gradient}
            self._capture.snapshot(Kind.SAVED, name, None, values, Phase.BACKWARD, forward=ticket)

        self._listen(self.edges_of({"out": value}), record)

    def tap_module(
        self, ticket: Ticket, name: str, path: str | None, inputs: dict[str, Edge], result: object
    ) -> None:
        """Record a backward call that leads from the results' gradients to each input's."""
        arrived: dict[str, object] = {}
        waiting: set[str] = set()

        def record(label: str | None, gradient: object) -> None:
            call = self._capture.begin(
                Kind.MODULE, name, path, arrived, Phase.BACKWARD, forward=ticket
            )
            self._capture.end(call, {label or "out": gradient})
            waiting.discard(label)
            if not waiting:
                arrived.clear()

        def arrive(label: str, gradient: object) -> None:
            arrived[label] = gradient
            waiting.update(inputs)
            if not inputs:
                record(None, None)

        self._listen(self.edges_of({"out": result}), arrive)
        self._listen(inputs, record)

    def tap_boundaries(
        self, ticket: Ticket, name: str, path: str | None, inputs: dict[str, Edge], result: object
    ) -> None:
        """Name the gradients of a module's results and inputs, where operators make them."""

        def record(label: str, gradient: object) -> None:
            values = {label: gradient}
            self._capture.snapshot(Kind.MODULE, name, path, values, Phase.BACKWARD, forward=ticket)

        self._listen(self.edges_of({"out": result}), record)
        self._listen(inputs, record)

    def _listen(self, edges: dict[str, Edge], listener: Callable[[str, object], None]) -> None:
        for label, edge in edges.items():
            self._handles.append(edge(lambda gradient, label=label: listener(label, gradient)))  # type: ignore[misc]


def leaves(value: object, name: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """What nested lists, tuples and dicts hold, each under its dotted name."""
    if not isinstance(value, Mapping | list | tuple):
        yield name, value
    elif depth <= _MAX_NESTING:
        items: Any = value.items() if isinstance(value, Mapping) else enumerate(value)
        for key, item in items:
            yield from leaves(item, f"{name}.{key}".lstrip("."), depth + 1)
