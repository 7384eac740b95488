"""Runs an operator a second time on changed inputs, and records how far its result moves."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from numprobe import _native
from numprobe._native import Capture, Kind, Perturbations, Ticket
from numprobe.adapter import Guard, TensorDescription
from numprobe.gradients import leaves

Tensor = Any
#: Takes an operator's arguments, as its adapter has put them together.
Operation = Callable[[Any], Any]
GAP = "calls not perturbed"


class Tensors(Protocol):
    """What perturbing needs of a framework. Nothing here may be recorded or draw a number."""

    def is_inexact(self, value: object) -> bool:
        """Whether it is a floating-point tensor."""

    def copy(self, value: Any) -> Any: ...

    def widened(self, value: Any) -> Any:
        """A tensor or a dtype in the next wider type. Other values stay."""

    def on_cpu(self, value: Any) -> Any:
        """A tensor or a device on the CPU, in float32 at least. Other values stay."""

    def changed(self, tensor: Tensor, change: Callable[[TensorDescription], None]) -> Tensor:
        """A copy, after ``change`` has had its elements on the host, in row-major order."""

    def on_host(self, tensor: Tensor) -> tuple[object, TensorDescription]: ...
    def assign(self, tensor: Tensor, source: Tensor) -> None: ...


class Perturber:
    def __init__(self, capture: Capture, options: str, tensors: Tensors) -> None:
        self._capture = capture
        self._engine = Perturbations(options)
        self._tensors = tensors
        self.is_on = self._engine.kind != "none"
        #: Whether a call is chosen, beside the recording's own selection.
        self.admits: Callable[[Ticket], bool] = lambda _: True

    def run(
        self,
        ticket: Ticket,
        operation: Operation,
        arguments: dict[Any, Any],
        written: Sequence[Any],
        draws: bool,
    ) -> Any:
        """``written`` are the keys of the arguments that the operation changes."""
        tensors = self._tensors
        if not (
            any(tensors.is_inexact(one) for _, one in leaves(arguments)) and self.admits(ticket)
        ):
            return operation(arguments)
        rerun = None
        change_in = 0.0
        try:
            if draws:
                raise ValueError("it draws random numbers")
            others, change_in = self._perturbed(arguments, written)
            rerun = self._inexact_in(operation(others), others, written)
        except Exception as error:
            self._capture.add_gap(GAP, f"{ticket.name}: {str(error).strip()[:80]}")
        result = operation(arguments)
        with Guard(self._capture):
            plain = self._inexact_in(result, arguments, written)
            if rerun and len(rerun) == len(plain):
                self._record(ticket, change_in, plain, rerun)
                for own, better in zip(plain, rerun) if self._engine.fixes else ():
                    tensors.assign(own, better)
        return result

    def _perturbed(
        self, arguments: dict[Any, Any], written: Sequence[Any]
    ) -> tuple[dict[Any, Any], float]:
        tensors, kind = self._tensors, self._engine.kind
        changes: list[float] = []

        def perturbed(value: Any, is_written: bool) -> Any:
            if isinstance(value, (list, tuple)):
                return type(value)(perturbed(item, is_written) for item in value)
            value = tensors.copy(value) if is_written else value
            if kind in ("precision", "cpu"):
                return tensors.widened(value) if kind == "precision" else tensors.on_cpu(value)
            if kind == "repeat" or not tensors.is_inexact(value) or (kind == "swap" and changes):
                return value
            return tensors.changed(value, lambda host: changes.append(self._engine.change(host)))

        others = {key: perturbed(value, key in written) for key, value in arguments.items()}
        return others, max(changes, default=0.0)

    def _inexact_in(
        self, result: Any, arguments: dict[Any, Any], written: Sequence[Any]
    ) -> list[Any]:
        values = (value for _, value in leaves([result, [arguments[key] for key in written]]))
        return [*{id(value): value for value in values if self._tensors.is_inexact(value)}.values()]

    def _record(self, ticket: Ticket, change_in: float, plain: list[Any], rerun: list[Any]) -> None:
        hosts = [[*map(self._tensors.on_host, side)] for side in (plain, rerun)]
        facts = self._engine.measure(*([description for _, description in side] for side in hosts))
        facts["change_in"] = change_in
        call = self._capture.begin(Kind.API, _native.PERTURBATION_CALL, None, facts, forward=ticket)
        self._capture.end(call, {})
