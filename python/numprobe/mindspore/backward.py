"""Sees backward passes in PyNative mode, and the gradients of parameters that they give."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import mindspore

from numprobe._native import Capture, Kind, Phase
from numprobe.adapter import Guard
from numprobe.gradients import GradientTaps
from numprobe.mindspore import private
from numprobe.mindspore.nodes import BackwardNodes
from numprobe.models import Models
from numprobe.silence import Silence


class BackwardPasses:
    def __init__(
        self,
        capture: Capture,
        models: Models,
        nodes: BackwardNodes,
        taps: GradientTaps,
        silence: Silence,
    ) -> None:
        self._capture = capture
        self._guard = Guard(capture)
        self._models = models
        self._nodes = nodes
        self._taps = taps
        self._silence = silence
        self._output: object = None
        self.sees_operators = False
        self.patches = (
            private.patch_forward_end(self._wrap_forward_end),
            private.patch_backward(self._wrap_backward),
        )

    def clear(self) -> None:
        self._output = None
        self._nodes.clear()

    def _wrap_forward_end(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def end_graph(executor: Any, function: Any, output: Any, /, *args: Any, **kw: Any) -> Any:
            if self._capture.is_active and not self._silence.depth:
                self._output = output[0] if isinstance(output, tuple) and output else output
                if self.sees_operators:
                    with self._guard:
                        self._nodes.watch(output)
            return original(executor, function, output, *args, **kw)

        return end_graph

    def _wrap_backward(self, original: Callable[..., Any]) -> Callable[..., Any]:
        # Stacks stop at a frame of this name.
        def run_backward(*args: Any) -> Any:
            return original(*args)

        def grad(executor: Any, function: Any, operation: Any, weights: Any, *args: Any) -> Any:
            if not self._capture.is_active or self._silence.depth:
                return original(executor, function, operation, weights, *args)
            with self._guard:
                self._taps.begin_backward()
            inputs, self._output = {"tensors": [self._output]}, None
            ticket = self._capture.begin(Kind.BACKWARD, "backward", None, inputs, Phase.BACKWARD)
            del inputs
            is_nested, self._nodes.in_pass = self._nodes.in_pass, True
            try:
                gradients = run_backward(executor, function, operation, weights, *args)
            except BaseException:
                self._silence.depth = 0  # The node that failed has not ended its silence.
                self._capture.end(ticket, {}, failed=True)
                raise
            finally:
                self._nodes.in_pass = is_nested
            of_inputs, of_weights = split_gradients(operation, weights, gradients)
            self._capture.end(ticket, {"out": of_inputs})
            if not is_nested:
                self._nodes.clear()
                with self._guard:
                    record_gradients(self._capture, self._models, of_weights, final=False)
            return gradients

        return grad


def record_gradients(
    capture: Capture,
    models: Models,
    pairs: Iterable[tuple[Any, Any]],
    *,
    final: bool,
    opaque: bool = False,
) -> None:
    """``final`` gradients are about to be used, so any reduction of them has finished."""
    models.record_state()
    for parameter, gradient in pairs:
        path, name = models.owner_of(parameter) or ("", parameter.name)
        values = {"out": gradient}
        capture.snapshot(Kind.GRADIENT, name, path, values, Phase.BACKWARD, final, opaque=opaque)
        if models.follower is not None and not final:
            models.follower.gradient(path, name, gradient)


def split_gradients(
    operation: Any, weights: Any, gradients: Any
) -> tuple[object, list[tuple[Any, Any]]]:
    """The gradients of the inputs, and each weight with its gradient."""
    if not operation.get_by_list or weights is None:
        return gradients, []
    of_inputs = None
    if operation.get_all or getattr(operation, "get_by_position", False):
        if not (isinstance(gradients, tuple) and len(gradients) == 2):
            return gradients, []
        of_inputs, gradients = gradients
    if isinstance(weights, mindspore.Parameter):
        return of_inputs, [(weights, gradients)]
    return of_inputs, list(zip(weights, gradients))
