"""Gradients that operators do not show: of named values, and of modules at level "module".

Tensor hooks and node pre-hooks only look at a gradient. Module backward hooks would add nodes to
the graph, which reorders sums and breaks in-place operators.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple, Protocol

from numprobe._native import RESULT_GRADIENT, Capture, Kind, Phase, Ticket


class Handle(Protocol):
    def remove(self) -> None: ...


Listener = Callable[[Any], None]


class Edge(NamedTuple):
    """The gradient of a tensor as it was when the edge was taken."""

    #: Equal for edges of one gradient.
    key: object
    listen: Callable[[Listener], Handle]


_MAX_NESTING = 8


class GradientTaps:
    def __init__(self, capture: Capture, edge_of: Callable[[object], Edge | None]) -> None:
        """``edge_of`` gives None for a value that no gradient will reach."""
        self._capture = capture
        self._edge_of = edge_of
        self._handles: list[Handle] = []
        self._last: list[tuple[dict[str, Edge], Callable[[str, object], None]]] = []

    def clear(self) -> None:
        for handle in self._handles:
            handle.remove()
        self._handles.clear()
        self._last.clear()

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

        results = self.edges_of({"out": result})
        self._listen(results, arrive)
        # Of an input that it returns as it is, the next module makes the gradient.
        keys = [edge.key for edge in results.values()]
        returned = {label: edge for label, edge in inputs.items() if edge.key in keys}
        self._listen({label: inputs[label] for label in inputs if label not in returned}, record)
        self.listen_last(returned, record)

    def tap_boundaries(
        self, ticket: Ticket, name: str, path: str | None, inputs: dict[str, Edge], result: object
    ) -> None:
        """Name the gradients of a module's results and inputs, where operators make them."""

        def record(label: str, gradient: object) -> None:
            values = {label: gradient}
            self._capture.snapshot(Kind.MODULE, name, path, values, Phase.BACKWARD, forward=ticket)

        self._listen(self.edges_of({"out": result}), record)
        self._listen(inputs, record)

    def keep_gradients(self, ticket: Ticket, result: object) -> None:
        """Keep those of a module's results whole, for a run that will follow this one."""

        def keep(label: str, gradient: object) -> None:
            values = {label: gradient}
            self._capture.snapshot(
                Kind.API, RESULT_GRADIENT, None, values, Phase.BACKWARD, forward=ticket
            )

        self.listen_last(self.edges_of({"out": result}), keep)

    def listen_last(self, edges: dict[str, Edge], listener: Callable[[str, object], None]) -> None:
        """Listen after the modules that use these tensors have recorded their gradients."""
        if edges:
            self._last.append((edges, listener))

    def begin_backward(self) -> None:
        waiting, self._last = self._last, []
        for edges, listener in waiting:
            self._listen(edges, partial(_unless_none, listener))

    def _listen(self, edges: dict[str, Edge], listener: Callable[[str, object], None]) -> None:
        for label, edge in edges.items():
            self._handles.append(edge.listen(partial(listener, label)))


def _unless_none(listener: Callable[[str, object], None], label: str, gradient: object) -> None:
    if gradient is not None:
        listener(label, gradient)


def leaves(value: object, name: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """What nested lists, tuples, dicts and dataclasses hold, each under its dotted name."""
    if hasattr(type(value), "__dataclass_fields__") and not isinstance(value, Mapping):
        value = getattr(value, "__dict__", {})
    if not isinstance(value, (Mapping, list, tuple)):
        yield name, value
    elif depth <= _MAX_NESTING:
        items: Any = value.items() if isinstance(value, Mapping) else enumerate(value)
        for key, item in items:
            yield from leaves(item, f"{name}.{key}".lstrip("."), depth + 1)
