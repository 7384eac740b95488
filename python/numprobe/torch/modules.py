"""Sees every call of a module.

It wraps ``Module.__call__`` and uses no hooks: global hooks get no keyword arguments before the
call, and run inside the module's own hooks, which would put their work outside the module.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from torch import nn

from numprobe._native import Capture
from numprobe.adapter import Guard
from numprobe.gradients import GradientTaps
from numprobe.models import Models
from numprobe.module_calls import ModuleRecorder, OpenCall
from numprobe.patch import Patch
from numprobe.torch import private
from numprobe.torch.backward import BackwardPasses
from numprobe.torch.operators import OperatorSource
from numprobe.torch.private import current_node, is_tracing
from numprobe.torch.settings import note_autocast
from numprobe.torch.versions import is_compiling


class _Thread(threading.local):
    depth = 0
    is_visitor = False

    def __init__(self) -> None:
        self.open_calls: list[OpenCall] = []
        #: A compiled model whose wrapper has begun its call for it.
        self.begun: nn.Module | None = None


def wrap_module_calls(
    original: Callable[..., Any],
    before: Callable[[nn.Module, tuple[Any, ...], dict[str, Any]], Any],
    after: Callable[[Any, nn.Module, Any, bool], Any],
) -> Callable[..., Any]:
    """``after`` gives None, or another result."""

    def __call__(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return original(module, *args, **kwargs)
        call = before(module, args, kwargs)
        if type(call) is OpenCall and call.followed is not None:
            args, kwargs = call.followed.args, call.followed.kwargs
        try:
            result = original(module, *args, **kwargs)
        except BaseException:
            after(call, module, None, True)
            raise
        other = after(call, module, result, False)
        return result if other is None else other

    return private.uncompiled(__call__, callees=False)


class ModuleCalls:
    def __init__(
        self,
        capture: Capture,
        models: Models,
        source: OperatorSource | None,
        backward: BackwardPasses,
        taps: GradientTaps,
    ) -> None:
        self._capture = capture
        self._guard = Guard(capture)
        self._models = models
        self._source = source
        self._backward = backward
        self.recorder = ModuleRecorder(capture, models, taps)
        self._thread = _Thread()
        #: Called before each call of a module from outside any other, selected or not.
        self.on_outermost: Callable[[nn.Module], None] | None = None
        self.patch = Patch(
            nn.Module, "__call__", lambda call: wrap_module_calls(call, self._before, self._after)
        )

    @private.uncompiled
    def _before(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        thread = self._thread
        depth = thread.depth = thread.depth + 1
        try:  # Not the guard, which would cost two calls for each module.
            node = current_node()
            if depth == 1 and node is None:
                self._prepare_outermost(module)
            if self._capture.is_active and not is_tracing():
                if node is not None:
                    self._backward.enter_node(node)
                # Such a thread's operators are seen only inside its modules.
                visits = depth == 1 and thread.is_visitor
                # A compiled model's wrapper may inline it, or call it by a method bound long ago.
                model = private.uncompiled_model(module)
                begun, thread.begun = thread.begun, None if model is module else model
                if model is begun:
                    return None
                call = self.recorder.begin(model, args, kwargs, node is not None, False, visits)
                if call is not None:
                    thread.open_calls.append(call)
                return call
        except Exception:
            with self._guard:
                raise
        return None

    def enclosing_path(self) -> str | None:
        """That of the innermost module whose call is open on this thread."""
        calls = reversed(self._thread.open_calls)
        return next((call.path for call in calls if call.path is not None), None)

    def meet_unseen(self, model: nn.Module) -> None:
        """For a model whose call a compiled function has inlined."""
        if self._thread.depth > 0 or current_node() is not None:
            return
        if self.on_outermost is not None:
            self.on_outermost(model)
        if self._capture.is_active:
            self._models.meet(model)
            note_autocast(self._capture)

    def _prepare_outermost(self, module: nn.Module) -> None:
        if self.on_outermost is not None:
            self.on_outermost(module)
        if self._capture.is_active and not is_tracing():
            self._thread.is_visitor = self._source is None or not self._source.has_joined()
            if self._source is not None:
                self._source.join(True)
            self._models.meet(private.uncompiled_model(module))
            note_autocast(self._capture)

    @private.uncompiled
    def _after(self, call: OpenCall | None, module: nn.Module, result: Any, failed: bool) -> Any:
        thread = self._thread
        thread.depth -= 1
        thread.begun = None
        if call is not None:
            thread.open_calls.pop()
            is_custom = not type(module).__module__.startswith("torch.")
            result = self.recorder.end(call, result, failed, True, is_custom)
        if thread.depth == 0 and thread.is_visitor:
            thread.is_visitor = False
            if self._source is not None:
                self._source.join(False)
        return result
