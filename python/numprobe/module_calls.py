"""Records one call of a module, in any framework."""

from __future__ import annotations

from typing import Any, NamedTuple

from numprobe._native import Capture, Kind, Ticket
from numprobe.adapter import Guard
from numprobe.following import FollowedCall, Following
from numprobe.gradients import Edge, GradientTaps
from numprobe.models import Models, ModuleObserver

_MODULE = Kind.MODULE


class OpenCall(NamedTuple):
    ticket: Ticket
    name: str
    path: str | None
    #: None where operators are recorded, which show writes.
    inputs: dict[str, Any] | None
    #: None where operators show the gradients, unless those need rows.
    edges: dict[str, Edge] | None
    observed: Any
    in_node: bool
    #: If set, the module is to be called with its arguments.
    followed: FollowedCall | None


class ModuleRecorder:
    def __init__(self, capture: Capture, models: Models, taps: GradientTaps) -> None:
        self._capture = capture
        self._guard = Guard(capture)
        self._models = models
        self._taps = taps
        self.sees_operators = capture.wants_operators
        self._taps_gradients = capture.wants_tokens or not self.sees_operators
        self.observer: ModuleObserver | None = None
        self.following: Following | None = None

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
        name, path, followed = type(module).__name__, place and place.path, None
        if self.following is not None and path is not None and not opaque:
            followed = self.following.enter(path, name, args, kwargs, in_node)
            args, kwargs = followed.args, followed.kwargs
        inputs = {"args": args, **kwargs}
        ticket = self._capture.begin(
            _MODULE, name, path, inputs, None, in_node, -1, None, opaque, None, False, rereads
        )
        edges = observed = None
        if self._taps_gradients or self.observer is not None:
            with self._guard:  # The call is open by now, and must be ended.
                edges = self._taps.edges_of(inputs) if self._taps_gradients else None
                observed = self.observer and self.observer.before(args, kwargs)
        unseen = None if self.sees_operators else inputs
        return OpenCall(ticket, name, path, unseen, edges, observed, in_node, followed)

    def end(
        self,
        call: OpenCall,
        result: Any,
        failed: bool,
        has_gradients: bool = True,
        is_custom: bool = False,
    ) -> Any:
        """Returns what the caller is to get. A custom module may have kernels of its own."""
        outputs = {} if failed else {"out": result}
        self._capture.end(call.ticket, outputs, call.inputs, failed, False, is_custom)
        if call.edges is not None and has_gradients:
            with self._guard:
                tap = self._taps.tap_boundaries if self.sees_operators else self._taps.tap_module
                tap(call.ticket, call.name, call.path, call.edges, result)
        if call.observed is not None and self.observer is not None:
            with self._guard:
                self.observer.after(call.observed, call.ticket, result)
        if call.followed is not None and self.following is not None:
            with self._guard:
                return self.following.leave(call.followed, call.ticket, result, call.in_node)
        elif call.ticket.keeps_tensors and has_gradients and self.observer is None:
            with self._guard:
                self._taps.keep_gradients(call.ticket, result)
        return result
