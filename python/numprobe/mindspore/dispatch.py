"""Sees every operator in PyNative mode, whether ``ops``, ``mint``, a tensor or a cell calls it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import mindspore
from mindspore.ops import Primitive

from numprobe._native import Capture, OperatorSpec
from numprobe.adapter import Guard
from numprobe.following import Following
from numprobe.mindspore import collectives, operators, private
from numprobe.mindspore.following import MindSporeWriter
from numprobe.mindspore.nodes import BackwardNodes
from numprobe.mindspore.perturbation import Perturbable
from numprobe.patch import Patch, Switch, turn
from numprobe.perturbation import Perturber
from numprobe.silence import Silence

_Mode: Any = getattr(mindspore, "MsDispatchMode", object)


class OperatorMode(_Mode):  # type: ignore[misc]
    def __init__(
        self, capture: Capture, nodes: BackwardNodes, silence: Silence, perturber: Perturber
    ) -> None:
        super().__init__()
        self._capture = capture
        self._guard = Guard(capture)
        self._nodes = nodes
        self._silence = silence
        self._perturber = perturber
        self.following: Following | None = None
        self._operators: dict[tuple[str, int], operators.Operator] = {}
        self._subscripts = {
            name: operators.define_named(capture, name, ("input", "index", "value"))
            for name in ("getitem", "Index", "setitem")
        }
        # Simple subscripts bypass dispatch modes.
        self._parts: list[Switch] = [
            private.ModeOnStack(self),
            Patch(mindspore.Tensor, "__getitem__", self._wrap_getitem),
            Patch(mindspore.Tensor, "__setitem__", self._wrap_setitem),
        ]

    def install(self) -> None:
        turn(self._parts, True)

    def remove(self) -> None:
        turn(self._parts, False)

    def __ms_dispatch__(self, func: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if self._silence.depth or not self._capture.is_active:
            return func(*args)
        spec = None
        with self._guard:
            spec, shown = self._translate(func.name, args)
        if spec is None:
            return func(*args)
        function = (
            self._perturbable(func, args) if self._perturber.is_on else lambda *_: func(*args)
        )
        if self.following is not None and func.name == "Dropout":
            function = functools.partial(self._drop_as_golden, self.following, function)
        result, ticket, first_input = self._run(spec, function, shown)
        if first_input is not None:
            with self._guard:
                self._nodes.note(func.name, first_input, result, ticket)
        return result

    def _drop_as_golden(self, following: Following, drop: Callable[..., Any], *shown: Any) -> Any:
        results = drop(*shown)
        given, keep_prob = shown[:2]
        writer = MindSporeWriter(self._silence)
        writer.follow_dropout(following, given, keep_prob, results, self._nodes.in_pass)
        return results

    def _perturbable(self, func: Any, args: tuple[Any, ...]) -> Callable[..., Any]:
        primitive = args[0] if args and isinstance(args[0], Primitive) else None
        own = args if primitive is None else args[2]

        def operation(given: Sequence[Any]) -> Any:
            return (
                func(*given) if primitive is None else func(*args[:2], type(own)(given), *args[3:])
            )

        written = operators.written_places(func.name, own, primitive)
        return Perturbable(self._perturber, self._silence, operation, own, written)

    def _translate(
        self, name: str, args: tuple[Any, ...]
    ) -> tuple[OperatorSpec | None, tuple[Any, ...]]:
        primitive = args[0] if args and isinstance(args[0], Primitive) else None
        shown = args if primitive is None else tuple(args[2])
        operator = self._operators.get((name, len(shown)))
        if operator is None:
            operator = operators.define(self._capture, name, shown, primitive)
            self._operators[name, len(shown)] = operator
        if primitive is not None and operator.attributes:
            shown += tuple(map(primitive.attrs.get, operator.attributes))
        if (group := operator.group) is not None:
            shown = (*shown[:group], collectives.ranks_of(shown[group]), *shown[group + 1 :])
        return operator.spec, shown

    def _run(self, spec: OperatorSpec, function: Callable[..., Any], shown: tuple[Any, ...]) -> Any:
        first_input = None
        if private.builds_graph():
            with self._guard:
                first_input = self._nodes.watch(shown)
        in_pass = self._nodes.in_pass
        return *self._capture.run_differentiable(spec, function, shown, in_pass), first_input

    def _run_whole(self, name: str, original: Callable[..., Any], *args: Any) -> Any:
        if self._silence.depth or not self._capture.is_active:
            return original(*args)
        with self._silence:
            result, ticket, first_input = self._run(self._subscripts[name], original, args)
        if first_input is not None:
            with self._guard:
                self._nodes.watch((result, args[0]), ticket, f"ms.Grad_{name}")
        return result

    def _wrap_getitem(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def __getitem__(tensor: Any, index: Any) -> Any:
            parts = index if isinstance(index, tuple) else (index,)
            gathers = any(isinstance(part, (private.Tensor, list)) for part in parts)
            return self._run_whole("Index" if gathers else "getitem", original, tensor, index)

        return __getitem__

    def _wrap_setitem(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def __setitem__(tensor: Any, index: Any, value: Any) -> Any:
            return self._run_whole("setitem", original, tensor, index, value)

        return __setitem__
