"""Sees optimizer steps, and what each does to every parameter."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.utils.hooks import RemovableHandle

from numprobe._native import Capture, Kind, Phase, Ticket
from numprobe.adapter import Guard
from numprobe.models import Models
from numprobe.torch import private
from numprobe.torch.anatomy import gradient_of
from numprobe.torch.settings import NOT_HYPERPARAMETERS, note_optimizer
from numprobe.torch.versions import is_compiling


class OptimizerSteps:
    def __init__(self, capture: Capture, models: Models) -> None:
        self._capture = capture
        self._guard = Guard(capture)
        self._models = models
        self._handles: list[RemovableHandle] = []
        #: Called after each optimizer step, selected or not.
        self.on_step: Callable[[], None] | None = None
        self._step: Ticket | None = None
        self._updates: list[tuple[Ticket, torch.Tensor]] | None = None

    def install(self) -> None:
        # Hooks do nothing in a compiled frame. The step itself, which this one calls, is compiled.
        private.uncompiled(Optimizer.profile_hook_step(lambda: None), callees=False)
        self._handles = self._handles or [
            register_optimizer_step_pre_hook(self._before),
            register_optimizer_step_post_hook(self._after),
        ]

    def remove(self) -> None:
        for handle in self._handles:
            handle.remove()
        self._handles = []

    @private.uncompiled
    def _before(
        self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
        if is_compiling() or not self._capture.is_active or is_inner_step():
            return None
        with self._guard:
            self._models.record_state()
            note_optimizer(self._capture, optimizer)
            name = type(optimizer).__name__
            self._step = self._capture.begin(Kind.OPTIMIZER, name, "", {}, Phase.OPTIMIZER)
            self._updates = None
            # With a closure there are no gradients yet.
            if callable(kwargs.get("closure")):
                return args, kwargs | {"closure": self._then_begin(kwargs["closure"], optimizer)}
            if len(args) > 1 and callable(args[1]):
                return (args[0], self._then_begin(args[1], optimizer), *args[2:]), kwargs
            self._begin_updates(optimizer)
        return None

    def _then_begin(self, closure: Callable[..., Any], optimizer: Optimizer) -> Callable[..., Any]:
        def closure_then_begin(*args: Any, **kwargs: Any) -> Any:
            loss = closure(*args, **kwargs)
            if self._updates is None:
                with self._guard:
                    self._begin_updates(optimizer)
            return loss

        return closure_then_begin

    def _begin_updates(self, optimizer: Optimizer) -> None:
        self._models.record_gradients_for_update(item[1] for item in _parameters(optimizer))
        self._updates = []
        for label, parameter, settings in _parameters(optimizer):
            if (gradient := gradient_of(parameter)) is None:
                continue
            path, name = self._models.owner_of(parameter) or ("", label)
            state = optimizer.state.get(parameter)
            if self._models.follower is not None:
                self._models.follower.update(path, name, gradient, state)
            inputs = {"param": parameter, "grad": gradient, "state": state, **settings}
            ticket = self._capture.begin(Kind.UPDATE, name, path, inputs, Phase.OPTIMIZER)
            self._updates.append((ticket, parameter))

    @private.uncompiled
    def _after(self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if is_compiling() or is_inner_step():
            return
        if self._step is not None:
            self._end_step(self._step, optimizer)
        if self.on_step is not None:
            self.on_step()

    def _end_step(self, step: Ticket, optimizer: Optimizer) -> None:
        with self._guard:
            for ticket, parameter in self._updates or []:
                outputs = {"param": parameter, "state": optimizer.state.get(parameter)}
                self._capture.end(ticket, outputs)
        self._capture.end(step, {})
        self._step = self._updates = None


def is_inner_step() -> bool:
    """For a step hook: whether this step was called by another, a subclass's or a wrapper's."""
    step = sys._getframe(1)
    while step.f_back is not None and step.f_globals["__name__"].startswith("numprobe."):
        step = step.f_back
    frame: FrameType | None = step.f_back
    while frame is not None and frame.f_code is not step.f_code:
        frame = frame.f_back
    return frame is not None


def _parameters(optimizer: Optimizer) -> Iterator[tuple[str, torch.Tensor, dict[str, Any]]]:
    for number, group in enumerate(optimizer.param_groups):
        settings = {key: value for key, value in group.items() if key not in NOT_HYPERPARAMETERS}
        for position, parameter in enumerate(group["params"]):
            yield f"param_groups[{number}][{position}]", parameter, settings
