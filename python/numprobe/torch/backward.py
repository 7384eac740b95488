"""Sees backward passes, and which forward call each piece of backward work belongs to.

It adds nothing to the autograd graph, so gradients are summed in the same order as without it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from numprobe._native import Capture, Kind, Phase
from numprobe.adapter import Guard
from numprobe.gradients import Edge, GradientTaps, Handle, Listener
from numprobe.models import Models
from numprobe.torch import private
from numprobe.torch.operators import OperatorSource


class BackwardPasses:
    def __init__(self, capture: Capture, models: Models, taps: GradientTaps) -> None:
        self._capture = capture
        self._guard = Guard(capture)
        self._models = models
        self._taps = taps
        self.source: OperatorSource | None = None
        self.patch = private.patch_engine(self._wrap)

    def enter_node(self, node: Any) -> None:
        """Tell the capture that the work that follows on this thread is the node's."""
        with self._guard:
            sequence = private.sequence_of(node)
            leaf = private.accumulated_leaf(node)
            key = sequence if leaf is None else 1 << 63 | id(leaf)
            if leaf is None:
                custom = isinstance(node, torch.autograd.function.BackwardCFunction)
                self._capture.enter_node(key, sequence, node.name(), None, custom)
            else:
                path, name = self._models.owner_of(leaf) or ("", "")
                self._capture.enter_node(key, 0, f"AccumulateGrad({name})", path, False)

    @contextlib.contextmanager
    def _seen_on_this_thread(self) -> Iterator[None]:
        """A pass may start on another thread than the recording did."""
        visited = None if self.source is None or self.source.has_joined() else self.source
        if visited is not None:
            visited.join(True)
        try:
            yield
        finally:
            if visited is not None:
                visited.join(False)

    def _wrap(self, original: Callable[..., Any]) -> Callable[..., Any]:
        # Stacks stop at a frame of this name (TorchBridge.frame_role).
        def run_backward(*args: Any, **kwargs: Any) -> Any:
            return original(*args, **kwargs)

        def record_backward(*args: Any, **kwargs: Any) -> Any:
            if not self._capture.is_active or private.is_tracing():
                return original(*args, **kwargs)
            given = dict(zip(_ENGINE_ARGUMENTS, args)) | kwargs
            inputs = {name: given.get(name) for name in ("tensors", "grad_tensors", "create_graph")}
            nested = private.current_node() is not None
            if nested:
                self.enter_node(private.current_node())
            with self._guard:
                self._taps.begin_backward()
            ticket = self._capture.begin(Kind.BACKWARD, "backward", None, inputs, Phase.BACKWARD)
            try:
                with self._seen_on_this_thread():
                    gradients = run_backward(*args, **kwargs)
            except BaseException:
                self._capture.end(ticket, {}, failed=True)
                raise
            self._capture.end(ticket, {"out": gradients})
            if given.get("accumulate_grad") and not nested:
                with self._guard:
                    self._models.record_gradients(final=False)
            return gradients

        return private.uncompiled(record_backward)


def edge_of(tensor: object) -> Edge | None:
    if not (isinstance(tensor, torch.Tensor) and tensor.requires_grad and torch.is_grad_enabled()):
        return None
    node, position = tensor.grad_fn, tensor.output_nr

    def register(listener: Listener) -> Handle:
        if node is None:
            hook = private.uncompiled(lambda gradient: listener(gradient))
            return tensor.register_hook(torch.utils.hooks.unserializable_hook(hook))  # type: ignore[no-any-return]
        return node.register_prehook(private.uncompiled(lambda all_: listener(all_[position])))

    return Edge((node or id(tensor), position), register)


_ENGINE_ARGUMENTS = (
    "tensors",
    "grad_tensors",
    "keep_graph",
    "create_graph",
    "inputs",
    "allow_unreachable",
    "accumulate_grad",
)
