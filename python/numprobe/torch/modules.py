"""Sees every call of a module.

It wraps ``Module.__call__`` and uses no hooks: global hooks get no keyword arguments before the
call, and run inside the module's own hooks, which would put their work outside the module.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from numprobe._native import Capture, Kind, Ticket
from numprobe.adapter import Guard
from numprobe.gradients import GradientTaps
from numprobe.models import Models, ModuleObserver
from numprobe.patch import Patch
from numprobe.torch import private
from numprobe.torch.backward import BackwardPasses
from numprobe.torch.dispatch import OperatorMode
from numprobe.torch.settings import note_autocast


class _Thread(threading.local):
    depth = 0
    is_visitor = False


class _OpenCall:
    __slots__ = ("edges", "inputs", "observed", "path", "ticket")

    def __init__(self) -> None:
        self.ticket: Ticket | None = None
        self.path: str | None = None
        self.inputs: dict[str, Any] | None = None
        self.edges: Any = None
        self.observed: Any = None


def wrap_module_calls(
    original: Callable[..., Any],
    before: Callable[[nn.Module, tuple[Any, ...], dict[str, Any]], Any],
    after: Callable[[Any, nn.Module, Any, bool], None],
) -> Callable[..., Any]:
    def __call__(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return original(module, *args, **kwargs)
        call = before(module, args, kwargs)
        try:
            result = original(module, *args, **kwargs)
        except BaseException:
            after(call, module, None, True)
            raise
        after(call, module, result, False)
        return result

    return private.uncompiled(__call__, callees=False)


class ModuleCalls:
    def __init__(
        self,
        capture: Capture,
        models: Models,
        mode: OperatorMode,
        backward: BackwardPasses,
        taps: GradientTaps,
    ) -> None:
        self._capture = capture
        self._guard = Guard(capture)
        self._models = models
        self._mode = mode
        self._backward = backward
        self._taps = taps
        self._sees_operators = capture.wants_operators
        self._thread = _Thread()
        #: Called before each call of a module from outside any other, selected or not.
        self.on_outermost: Callable[[nn.Module], None] | None = None
        self.observer: ModuleObserver | None = None
        self.patch = Patch(
            nn.Module, "__call__", lambda call: wrap_module_calls(call, self._before, self._after)
        )

    @private.uncompiled
    def _before(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call = _OpenCall()
        self._thread.depth += 1
        with self._guard:
            node = private.current_node()
            if self._thread.depth == 1 and node is None:
                self._prepare_outermost(module)
            if not self._capture.is_active or private.is_tracing():
                return call
            place = self._models.place_of(module)
            if place is not None and place.path is None:
                return call
            if node is not None:
                self._backward.enter_node(node)
            inputs = {"args": args, **kwargs}
            call.path = place and place.path
            call.ticket = self._capture.begin(
                Kind.MODULE, type(module).__name__, call.path, inputs, None, node is not None
            )
            if not self._sees_operators:
                call.inputs = inputs
                call.edges = self._taps.edges_of(inputs)
            if self.observer is not None:
                call.observed = self.observer.before(args, kwargs)
        return call

    def _prepare_outermost(self, module: nn.Module) -> None:
        if self.on_outermost is not None:
            self.on_outermost(module)
        if self._capture.is_active and not private.is_tracing():
            self._thread.is_visitor = not self._mode.is_entered()
            self._mode.join_thread()
            self._models.meet(module)
            note_autocast(self._capture)

    @private.uncompiled
    def _after(self, call: _OpenCall, module: nn.Module, result: Any, failed: bool) -> None:
        thread = self._thread
        thread.depth -= 1
        if call.ticket is not None:
            self._capture.end(call.ticket, {"out": result}, call.inputs, failed)
            if call.edges is not None:
                with self._guard:
                    name = type(module).__name__
                    self._taps.tap_module(call.ticket, name, call.path, call.edges, result)
            if call.observed is not None and self.observer is not None:
                with self._guard:
                    self.observer.after(call.observed, call.ticket, result)
        if thread.depth == 0 and thread.is_visitor:
            thread.is_visitor = False
            self._mode.leave()
