"""Turns what the taps of a graph sent into calls, once the graph has run."""

from __future__ import annotations

import dataclasses
import inspect
import re
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any

from numprobe._native import ATTRIBUTES_CALL, Capture, Kind, Phase, Ticket
from numprobe.mindspore.anatomy import OPTIMIZERS
from numprobe.mindspore.graph.attributes import attributes_of
from numprobe.mindspore.graph.sinks import Event
from numprobe.mindspore.graph.taps import Role, Site
from numprobe.models import Models

_Path = tuple[str | int, ...]


@dataclasses.dataclass
class _Call:
    owner: Any  # A cell, or the name of a saved value.
    path: str | None
    caller: _Call | None
    ticket: Ticket | None = None
    has_begun: bool = False
    values: dict[Role, dict[_Path, object]] = dataclasses.field(default_factory=dict)
    gradients: dict[Role, dict[_Path, object]] = dataclasses.field(default_factory=dict)


class Replay:
    def __init__(self, capture: Capture, models: Models, sites: Sequence[Site]) -> None:
        self._capture = capture
        self._models = models
        self._sites = sites
        self._calls: list[_Call] = []  # Of this step, in the order they began.
        self._by_site: dict[int, list[_Call]] = {}
        self._lines: dict[tuple[CodeType, str], int] = {}

    def clear(self) -> None:
        self._calls.clear()
        self._by_site.clear()

    def play(
        self,
        events: Sequence[Event],
        root: Any = None,
        on_optimizer: Callable[[Any, list[object]], None] | None = None,
    ) -> None:
        """Record forward calls, then backward ones, then steps. The graph is that of ``root``."""
        steps = self._play_forward([event for event in events if not event.is_gradient], root)
        self._play_backward([event for event in events if event.is_gradient])
        for step in steps:
            gradients = _nest(step.values.pop(Role.INPUT, {})).get("args", [])
            if on_optimizer is not None:
                on_optimizer(step.owner, gradients)

    def _play_forward(self, events: Sequence[Event], root: Any) -> list[_Call]:
        steps = []
        call = top = _Call(root, self._path_of(root), None, has_begun=True)
        for event in events:
            site = self._sites[event.site]
            owner = site.owner if isinstance(site.owner, str) else site.owner()
            if site.role is Role.OPEN:
                self._begin(call)
                call = _Call(owner, self._path_of(owner), call)
                self._calls.append(call)
            elif call is top or (owner is not call.owner and owner != call.owner):
                self._capture.add_gap("values that a graph sent out of order", type(owner).__name__)
            elif site.role is Role.CLOSE:
                steps += [call] if isinstance(owner, OPTIMIZERS) else []
                self._end(call)
                call = call.caller or top
            else:
                call.values.setdefault(site.role, {})[site.path] = event.value
                self._by_site.setdefault(event.site, []).append(call)
        return steps

    def _path_of(self, owner: Any) -> str | None:
        place = None if owner is None or isinstance(owner, str) else self._models.place_of(owner)
        return place and place.path

    def _begin(self, call: _Call) -> None:
        if call.has_begun or isinstance(call.owner, (str, *OPTIMIZERS)):
            return
        call.has_begun = True
        place = self._models.place_of(call.owner)
        if place is None or place.path is not None:
            inputs = _nest(call.values.pop(Role.INPUT, {}))
            name, source = type(call.owner).__name__, self._source_of(call)
            call.ticket = self._capture.begin(
                Kind.MODULE, name, call.path, inputs, opaque=True, source=source
            )
            if attributes := attributes_of(call.owner):
                listing = self._capture.begin(Kind.API, ATTRIBUTES_CALL, None, attributes)
                self._capture.end(listing, {})

    def _end(self, call: _Call) -> None:
        self._begin(call)
        outputs = _nest(call.values.pop(Role.OUTPUT, {}))
        if isinstance(call.owner, str):
            call.ticket = self._capture.snapshot(Kind.SAVED, call.owner, None, outputs, opaque=True)
        elif call.ticket is not None:
            self._capture.end(call.ticket, outputs)

    def _play_backward(self, events: Sequence[Event]) -> None:
        for event in events:
            site = self._sites[event.site]
            # Of the calls that share a site, the last one's gradient comes first.
            if waiting := self._by_site.get(event.site):
                call = waiting.pop()
                call.gradients.setdefault(site.role, {})[site.path] = event.value
        for call in reversed(self._calls if events else []):
            gradients, call.gradients = call.gradients, {}
            if call.ticket is not None and gradients:
                self._record_gradients(call, *(_flat(gradients.get(role, {})) for role in _SIDES))

    def _record_gradients(
        self, call: _Call, of_inputs: dict[str, object], of_outputs: dict[str, object]
    ) -> None:
        capture, backward = self._capture, Phase.BACKWARD
        if isinstance(call.owner, str):
            for label, gradient in of_outputs.items():
                values = {label: gradient}
                capture.snapshot(
                    Kind.SAVED, call.owner, None, values, backward, False, call.ticket, True
                )
            return
        name = type(call.owner).__name__
        # Outside a graph an input's whole gradient is recorded. This is the cell's share of it.
        shares = [(f"share.{label}", gradient) for label, gradient in of_inputs.items()]
        for label, gradient in shares or [("out", None)]:
            ticket = capture.begin(
                Kind.MODULE, name, call.path, of_outputs, backward, forward=call.ticket, opaque=True
            )
            capture.end(ticket, {label: gradient})

    def _source_of(self, call: _Call) -> tuple[CodeType, int] | None:
        """The first line of the calling cell that mentions this one; a graph keeps no stacks."""
        caller = call.caller
        if caller is None or call.path is None or not hasattr(caller.owner, "construct"):
            return None
        code = inspect.unwrap(caller.owner.construct).__code__
        name = call.path.removeprefix(caller.path or "").lstrip(".").partition(".")[0]
        if (code, name) not in self._lines:
            lines, first = inspect.getsourcelines(code)
            mention = re.compile(rf"\bself\.{re.escape(name)}\b")
            found = (first + i for i, line in enumerate(lines) if mention.search(line))
            self._lines[code, name] = next(found, first)
        return code, self._lines[code, name]


_SIDES = (Role.INPUT, Role.OUTPUT)


def _flat(values: dict[_Path, object]) -> dict[str, object]:
    return dict(sorted((".".join(map(str, path)), value) for path, value in values.items()))


def _nest(values: dict[_Path, object]) -> Any:
    """The lists and dicts that the paths lead through."""
    if () in values:
        return values[()]
    parts: dict[Any, dict[_Path, object]] = {}
    for (key, *rest), value in values.items():
        parts.setdefault(key, {})[tuple(rest)] = value
    if parts and all(isinstance(key, int) for key in parts):
        return [_nest(parts[key]) if key in parts else None for key in range(max(parts) + 1)]
    return {key: _nest(part) for key, part in parts.items()}
