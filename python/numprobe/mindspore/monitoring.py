"""MindSpore's side of a monitor, in PyNative mode."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import mindspore
from mindspore import nn

from numprobe._native import Quantity
from numprobe.mindspore import private
from numprobe.mindspore.anatomy import OPTIMIZERS
from numprobe.mindspore.anatomy import MindSporeAnatomy as Anatomy
from numprobe.mindspore.backward import split_gradients
from numprobe.mindspore.collectives import rank_and_world_size
from numprobe.mindspore.graph.monitoring import GraphWatcher
from numprobe.mindspore.nodes import inner_edge_of
from numprobe.mindspore.optimizers import note_optimizer, updates_of
from numprobe.mindspore.settings import note_settings
from numprobe.mindspore.tensors import MindSporeBridge as Bridge
from numprobe.monitoring.communication import Communication
from numprobe.monitoring.watch import Parameters, Watch
from numprobe.patch import Patch, Switch, turn
from numprobe.silence import Silence

__all__ = [
    "Anatomy",
    "Bridge",
    "Watcher",
    "after_calls",
    "as_constant",
    "before_calls",
    "check",
    "rank_and_world_size",
]


def check(roots: Mapping[str, object], optimizers: Sequence[object]) -> None:
    if len(optimizers) > 1 or not all(isinstance(one, OPTIMIZERS) for one in optimizers):
        raise TypeError("optimizer takes one optimizer of mindspore.nn or mindspore.experimental.")


def before_calls(cell: Any, listener: Callable[[Any, Any], None]) -> Callable[[], None]:
    """Returns what unhooks it. A hook would be compiled into a graph, so this patches the class."""
    is_wanted = True

    def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
        def __call__(called: Any, /, *args: Any, **kwargs: Any) -> Any:
            if called is cell and is_wanted:
                listener(args, kwargs)
            return original(called, *args, **kwargs)

        return __call__

    def unhook() -> None:
        nonlocal is_wanted
        is_wanted = False
        patch.remove()

    patch = Patch(nn.Cell, "__call__", wrap)
    patch.install()
    return unhook


def after_calls(
    cells: Sequence[Any], listener: Callable[[Any, Any, Any], None]
) -> Callable[[], None]:
    """``listener`` takes a cell, its arguments and its result. Returns what unhooks it."""
    wanted = {id(cell) for cell in cells}

    def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
        def __call__(cell: Any, /, *args: Any, **kwargs: Any) -> Any:
            result = original(cell, *args, **kwargs)
            if id(cell) in wanted:
                listener(cell, args, result)
            return result

        return __call__

    def unhook() -> None:
        wanted.clear()
        patch.remove()

    patch = Patch(nn.Cell, "__call__", wrap)
    patch.install()
    return unhook


def as_constant(tensor: Any) -> Any:
    """In float32, and with no gradient."""
    return mindspore.ops.stop_gradient(tensor).float()


class Watcher:
    shares_framework = False

    def __init__(self, watch: Watch, optimizers: Sequence[Any]) -> None:
        self._watch = watch
        self._optimizers = optimizers
        self._silence = Silence()
        self._depth = 0
        self._is_in_pass = False
        self._sees_cells = any(
            map(watch.wants, (Quantity.ACTIVATION, Quantity.ACTIVATION_GRADIENT))
        )
        self._graphs = GraphWatcher(watch, self._silence, self)
        self._always: list[Switch] = [*self._graphs.patches, Patch(nn.Cell, "__call__", self._wrap)]
        self._chosen: list[Switch] = [private.patch_backward(self._wrap_backward)]
        if watch.wants(Quantity.COMMUNICATION):
            self._chosen.append(Communication(watch, mindspore.mint.distributed))
        if watch.wants(Quantity.ACTIVATION_GRADIENT):
            self._chosen.append(private.InOrder())
        with watch.guard:
            note_settings(watch.capture)

    def follow_capture(self) -> None:
        turn(self._always, self._watch.capture.is_open)
        turn(self._chosen, self._watch.capture.is_active)

    def remove(self) -> None:
        turn([*self._chosen, *self._always], False)

    def observe_without_step(self) -> None:
        self._watch.end_step(True)

    def is_watched(self, cell: object) -> bool:
        return cell in self._optimizers if self._optimizers else isinstance(cell, OPTIMIZERS)

    def before_step(self, optimizer: Any) -> None:
        if not self._watch.capture.is_active:
            return
        parameters = self._parameters(optimizer)
        self._watch.observe_all(Quantity.INITIAL_WEIGHT, parameters)
        if self._watch.reads_moments_first:
            states = {id(update.parameter): update.state for update in updates_of(optimizer)}
            for name, parameter in parameters:
                self._watch.observe_moments(name, states.get(id(parameter)))

    def observe_gradients(self, quantity: Quantity, held: Sequence[Any], gradients: Any) -> None:
        names = {id(parameter): name for name, parameter in self._watch.parameters()}
        named = (names.get(id(parameter), parameter.name) for parameter in held)
        self._watch.observe_all(quantity, zip(named, gradients))

    def after_step(self, optimizer: Any, is_skipped: bool) -> None:
        with self._watch.guard:
            if self._watch.capture.is_active:
                updates = updates_of(optimizer)
                note_optimizer(self._watch.capture, optimizer, updates)
                held = {id(update.parameter): update for update in updates}
                for name, parameter in self._parameters(optimizer):
                    update = held.get(id(parameter))
                    rate = update and update.inputs.get("lr")
                    state = None if update is None else update.state
                    self._watch.observe_weight(name, parameter, rate, state, 0)
        self._watch.end_step(is_skipped)

    def _parameters(self, optimizer: Any) -> Parameters:
        return self._watch.parameters() or [(p.name, p) for p in optimizer.parameters]

    def _wrap(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def __call__(cell: Any, /, *args: Any, **kwargs: Any) -> Any:
            if self._silence.depth:
                return original(cell, *args, **kwargs)
            if self.is_watched(cell):
                given = (*args, *kwargs.values())
                return self._step(cell, given, lambda: original(cell, *args, **kwargs))
            is_wanted = self._sees_cells and self._watch.capture.is_active
            path = self._watch.path_of(cell) if is_wanted and private.builds_graph() else None
            if path is None:
                return original(cell, *args, **kwargs)
            if self._depth == 0 and not self._is_in_pass:
                self._watch.begin_pass(cell)
            self._observe_side(path, "input", (args, kwargs))
            self._depth += 1
            try:
                result = original(cell, *args, **kwargs)
            finally:
                self._depth -= 1
            self._observe_side(path, "output", result)
            return result

        return __call__

    def _observe_side(self, path: str, side: str, value: object) -> None:
        with self._watch.guard:
            self._watch.observe_side(path, side, value, inner_edge_of, self._is_in_pass)

    def _step(self, optimizer: Any, given: Sequence[Any], step: Callable[[], Any]) -> Any:
        with self._watch.guard:
            self.before_step(optimizer)
            if self._watch.capture.is_active:
                self.observe_gradients(Quantity.GRADIENT, optimizer.parameters, given[0])
        with self._silence:
            result = step()
        self.after_step(optimizer, False)
        return result

    def _wrap_backward(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def grad(executor: Any, function: Any, operation: Any, weights: Any, *args: Any) -> Any:
            is_nested, self._is_in_pass = self._is_in_pass, True
            try:
                gradients = original(executor, function, operation, weights, *args)
            finally:
                self._is_in_pass = is_nested
            with self._watch.guard:
                self._graphs.take_events()
                pairs = [] if is_nested else split_gradients(operation, weights, gradients)[1]
                if pairs and self._watch.wants(Quantity.UNREDUCED_GRADIENT):
                    self.observe_gradients(Quantity.UNREDUCED_GRADIENT, *zip(*pairs))
            return gradients

        return grad
