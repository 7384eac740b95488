"""Sees every call of a cell from Python, an optimizer's too."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any

import mindspore
from mindspore import nn

from numprobe._native import Capture
from numprobe.adapter import Guard
from numprobe.gradients import GradientTaps
from numprobe.mindspore import imitations, private
from numprobe.mindspore.anatomy import GRADIENT_WORK, OPTIMIZERS, MindSporeAnatomy
from numprobe.mindspore.nodes import BackwardNodes
from numprobe.mindspore.optimizers import OptimizerStep, updates_of
from numprobe.models import Models
from numprobe.module_calls import ModuleRecorder
from numprobe.patch import Patch
from numprobe.silence import Silence


class _Thread(threading.local):
    depth = 0
    has_stepped = False


class CellCalls:
    def __init__(
        self,
        capture: Capture,
        anatomy: MindSporeAnatomy,
        models: Models,
        nodes: BackwardNodes,
        taps: GradientTaps,
        silence: Silence,
    ) -> None:
        self._capture = capture
        self._guard = Guard(capture)
        self._models = models
        self._nodes = nodes
        self._silence = silence
        self._thread = _Thread()
        self.recorder = ModuleRecorder(capture, models, taps)
        #: Called before each call of a cell from outside any other, selected or not.
        self.on_outermost: Callable[[object], None] | None = None
        #: Called after each optimizer step, once the cells around it have returned.
        self.on_step: Callable[[], None] | None = None
        self.patches = [
            Patch(kind, "__call__", self._wrap) for kind in (nn.Cell, *anatomy.other_modules)
        ]
        self.patches += [
            Patch(kind, "step", self._wrap_step) for kind in imitations.optimizer_classes()
        ]

    @property
    def is_outside(self) -> bool:
        return self._thread.depth == 0

    def note_step(self) -> None:
        self._thread.has_stepped = not self.is_outside
        if self.is_outside and self.on_step is not None:
            self.on_step()

    def _step_optimizer(
        self, optimizer: Any, gradients: Callable[[], Any], step: Callable[[], Any]
    ) -> Any:
        recorded = None
        if self._capture.is_active:
            with self._guard:
                updates = updates_of(optimizer)
                recorded = OptimizerStep(
                    self._capture, self._models, optimizer, updates, gradients()
                )
        failed = True
        try:
            with self._silence:
                result = step()
            failed = False
        finally:
            if recorded is not None:
                recorded.end(failed)
        self.note_step()
        return result

    def _wrap_step(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def step(optimizer: Any, /, *args: Any, **kwargs: Any) -> Any:
            run = functools.partial(original, optimizer, *args, **kwargs)
            if self._silence.depth:
                return run()
            return self._step_optimizer(
                optimizer, lambda: imitations.gradients_held_by(optimizer), run
            )

        return step

    def _wrap(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def __call__(cell: Any, /, *args: Any, **kwargs: Any) -> Any:
            if self._silence.depth or type(cell).__name__ in GRADIENT_WORK:
                return original(cell, *args, **kwargs)
            if isinstance(cell, OPTIMIZERS):
                given = (*args, *kwargs.values())
                return self._step_optimizer(
                    cell, lambda: given[0], lambda: original(cell, *args, **kwargs)
                )
            thread = self._thread
            if thread.depth == 0 and self.on_outermost is not None and not self._nodes.in_pass:
                self.on_outermost(cell)
            thread.depth += 1
            try:
                if not self._capture.is_active:
                    return original(cell, *args, **kwargs)
                return self._record(original, cell, args, kwargs)
            finally:
                thread.depth -= 1
                if thread.has_stepped:
                    self.note_step()

        return __call__

    def _record(
        self, original: Callable[..., Any], cell: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        call, is_outermost = None, self._thread.depth == 1
        with self._guard:
            if is_outermost and not self._nodes.in_pass:
                self._models.meet(cell)
                self._models.record_state()  # It may only wrap the model.
            is_compiled = is_outermost and is_graph_mode()
            call = self.recorder.begin(cell, args, kwargs, self._nodes.in_pass, is_compiled)
        if call is None:
            return original(cell, *args, **kwargs)
        if call.followed is not None:
            args, kwargs = call.followed.args, call.followed.kwargs
        try:
            result = original(cell, *args, **kwargs)
        except BaseException:
            self.recorder.end(call, None, failed=True, has_gradients=False)
            raise
        result = self.recorder.end(call, result, failed=False, has_gradients=private.builds_graph())
        if self.recorder.sees_operators and private.builds_graph():
            with self._guard:
                self._nodes.watch(result, call.ticket)
        return result


def is_graph_mode() -> bool:
    return bool(mindspore.get_context("mode") == mindspore.GRAPH_MODE)
