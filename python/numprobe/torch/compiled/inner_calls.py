"""Records the calls of modules that a graph stands for, once it has run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from numprobe._native import ATTRIBUTES_CALL, UNNAMED, Capture, Kind, Phase, Ticket
from numprobe.models import Models
from numprobe.torch.compiled.boundaries import ModuleCall

#: By the key of each call: its ticket and its path.
ForwardCalls = dict[str, tuple[Ticket, str]]


class InnerCalls:
    def __init__(self, capture: Capture, models: Models) -> None:
        self._capture = capture
        self._models = models

    def record_forward(
        self,
        calls: Sequence[ModuleCall],
        values: Sequence[Any],
        enclosing: str | None,
        in_node: bool,
    ) -> ForwardCalls:
        """``enclosing`` is the path of the module whose call is open."""
        recorded: ForwardCalls = {}

        def record(call: ModuleCall, base: str) -> None:
            path, ticket = f"{base}.{call.module.path}".strip("."), None
            if path != enclosing:
                ticket = self._capture.begin(
                    Kind.MODULE,
                    call.module.class_name,
                    path,
                    self._tensors(call.inputs, values),
                    in_node=in_node,
                    opaque=True,
                    source=call.frames,
                )
                recorded[call.module.key] = ticket, path
            try:
                for epsilon in call.epsilons:
                    number = epsilon if isinstance(epsilon, float) else values[epsilon].tolist()
                    listing = self._capture.begin(Kind.API, ATTRIBUTES_CALL, None, {"eps": number})
                    self._capture.end(listing, {})
                for inner in call.calls:
                    record(inner, base)
            finally:
                if ticket is not None:
                    self._capture.end(ticket, self._tensors(call.outputs, values))

        for call in calls:
            record(call, next(self._bases_by_weights(call, values), enclosing or ""))
        return recorded

    def record_backward(
        self, calls: Sequence[ModuleCall], values: Sequence[Any], forward: ForwardCalls
    ) -> None:
        for call in calls:
            self.record_backward(call.calls, values, forward)
            if call.module.key in forward:
                ticket, path = forward[call.module.key]
                ticket = self._capture.begin(
                    Kind.MODULE,
                    call.module.class_name,
                    path,
                    self._tensors(call.inputs, values),
                    Phase.BACKWARD,
                    forward=ticket,
                    opaque=True,
                )
                self._capture.end(ticket, self._tensors(call.outputs, values))

    def _tensors(self, positions: Sequence[int], values: Sequence[Any]) -> dict[str, Any]:
        """A graph does not know the names of arguments. Weights and buffers are none."""
        tensors = (values[position] for position in positions)
        return {UNNAMED: [x for x in tensors if x is not None and self._models.owner_of(x) is None]}

    def _bases_by_weights(self, call: ModuleCall, values: Sequence[Any]) -> Iterator[str]:
        """What the paths in a graph begin at. One graph may serve many layers, or many models."""
        for position in call.own_inputs:
            if owner := self._models.owner_of(values[position]):
                whole, end = f".{owner[0]}".rstrip("."), f".{call.module.path}".rstrip(".")
                if whole.endswith(end):
                    yield whole.removesuffix(end).lstrip(".")
        for inner in call.calls:
            yield from self._bases_by_weights(inner, values)
