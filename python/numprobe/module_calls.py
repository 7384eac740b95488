"""Records one call of a module, in any framework."""

from __future__ import annotations

from typing import Any, NamedTuple

from numprobe._native import Capture, Kind, Ticket
from numprobe.adapter import Guard
from numprobe.gradients import Edge, GradientTaps
from numprobe.models import Models, ModuleObserver


class OpenCall(NamedTuple):
    ticket: Ticket
    name: str
    path: str | None
    #: None where operators are recorded, which show writes.
    inputs: dict[str, Any] | None
    #: None where operators show the gradients, unless those need rows.
    edges: dict[str, Edge] | None
    observed: Any


class ModuleRecorder:
    def __init__(self, capture: Capture, models: Models, taps: GradientTaps) -> None:
        self._capture = capture
        self._guard = Guard(capture)
        self._models = models
        self._taps = taps
        self.sees_operators = capture.wants_operators
        self._taps_gradients = capture.wants_tokens or not self.sees_operators
        self.observer: ModuleObserver | None = None

    def begin(
        self,
        module: object,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        in_node: bool,
        opaque: bool = False,
        rereads: bool = False,
    ) -> OpenCall | None:
        """None for a wrapper, which is no call of its own.

        With ``rereads``, work that was not seen may have written to the inputs.
        """
        place = self._models.place_of(module)
        if place is not None and place.path is None:
            return None
        name, path, inputs = type(module).__name__, place and place.path, {"args": args, **kwargs}
        ticket = self._capture.begin(
            Kind.MODULE, name, path, inputs, None, in_node, opaque=opaque, rereads=rereads
        )
        edges = observed = None
        with self._guard:  # The call is open by now, and must be ended.
            if self._taps_gradients:
                edges = self._taps.edges_of(inputs)
            if self.observer is not None:
                observed = self.observer.before(args, kwargs)
        return OpenCall(
            ticket, name, path, None if self.sees_operators else inputs, edges, observed
        )

    def end(self, call: OpenCall, result: object, failed: bool, has_gradients: bool = True) -> None:
        self._capture.end(call.ticket, {} if failed else {"out": result}, call.inputs, failed)
        if call.edges is not None and has_gradients:
            with self._guard:
                tap = self._taps.tap_boundaries if self.sees_operators else self._taps.tap_module
                tap(call.ticket, call.name, call.path, call.edges, result)
        if call.observed is not None and self.observer is not None:
            with self._guard:
                self.observer.after(call.observed, call.ticket, result)
