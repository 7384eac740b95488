"""Sees operators through a dispatch mode, which can also change them and needs no compiler."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from torch import is_grad_enabled
from torch.autograd.function import BackwardCFunction

from numprobe._native import Capture
from numprobe.adapter import Guard
from numprobe.following import Following
from numprobe.perturbation import Perturber
from numprobe.torch import operators, private
from numprobe.torch.following import followed
from numprobe.torch.perturbation import Perturbable
from numprobe.torch.private import current_node, next_sequence, sequence_of
from numprobe.torch.versions import VERSION


def _runs_users_code(node: Any) -> bool:
    return isinstance(node, BackwardCFunction) or is_grad_enabled()


class OperatorMode(private.PassiveMode):
    def __init__(
        self, capture: Capture, enter_node: Callable[[Any], None], perturber: Perturber
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._capture = capture
        self._run = capture.run_operator
        self._is_in_node = capture.is_in_node
        self._guard = Guard(capture)
        self._enter_node = enter_node
        self._perturber = perturber
        self._operators: dict[int, operators.Operator] = {}
        self._overloads: list[object] = []  # Held, so that the ids above stay theirs.
        self._depth = len(private.user_modes())
        self._kernels: object = None
        #: Threads that are inside compiled code.
        self.muted: set[int] = set()
        self.following: Following | None = None

    def has_joined(self) -> bool:
        return self.is_entered()

    def join(self, joins: bool) -> None:
        if joins and VERSION >= (2, 6):
            self._kernels = self._kernels or private.values_only_kernels()
        self.enter(self._depth) if joins else self.leave()

    def mute(self, mutes: bool) -> None:
        (self.muted.add if mutes else self.muted.discard)(threading.get_ident())

    def close(self) -> None:
        if self._kernels is not None:
            private.unregister(self._kernels)
        self._kernels = None

    @private.uncompiled
    def __torch_dispatch__(
        self,
        func: Any,
        types: tuple[type, ...],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        function, spec, translate, rearranges = self._operators.get(id(func)) or self._define(func)
        if types and any(map(private.awaits_collective, types)):
            return NotImplemented  # The subclass waits, and then calls the operator again.
        if spec is None or (self.muted and threading.get_ident() in self.muted):
            return function(*args, **kwargs) if kwargs else function(*args)
        node = current_node()
        # A quarter of all operators are views in built-in backward formulas. They mirror those of
        # the forward pass, and the operator that reads one still records what it is a view of.
        if rearranges and node is not None and not types and not _runs_users_code(node):
            return function(*args, **kwargs) if kwargs else function(*args)
        shown = args
        if translate is not None:
            with self._guard:
                shown = translate(args)
        if node is not None and not self._is_in_node(sequence_of(node)):
            self._enter_node(node)
        return self._run(
            spec,
            function,
            args,
            kwargs,
            shown,
            node is not None,
            next_sequence() - 1,
        )

    def _define(self, overload: Any) -> operators.Operator:
        operator = operators.Operator(overload, None)
        with self._guard:
            operator = operators.define(self._capture, overload)
            signature = private.signature_of(overload)
            if self.following is not None and signature and operator.translate is None:
                signature = signature._replace(function=followed(self.following, signature))
                operator = operator._replace(function=signature.function)
            if self._perturber.is_on and signature:
                operator = operator._replace(function=Perturbable(self._perturber, signature))
        self._overloads.append(overload)
        self._operators[id(overload)] = operator
        return operator
