"""PyTorch's side of a monitor. It uses no dispatch mode, and adds nothing to the graph."""

from __future__ import annotations

import functools
import threading
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from numprobe import _native
from numprobe._native import Quantity
from numprobe.gradients import Handle
from numprobe.monitoring.communication import Communication
from numprobe.monitoring.watch import Parameters, Watch
from numprobe.patch import Patch, Switch, turn
from numprobe.torch import private, versions
from numprobe.torch.adapter import rank_and_world_size
from numprobe.torch.anatomy import TorchAnatomy as Anatomy
from numprobe.torch.backward import edge_of
from numprobe.torch.modules import wrap_module_calls
from numprobe.torch.optimizers import is_inner_step
from numprobe.torch.settings import note_autocast, note_optimizer, note_settings
from numprobe.torch.tensors import TorchBridge as Bridge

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
    if not roots:
        raise TypeError("model takes a torch.nn.Module, or a list or dict of them.")
    for optimizer in optimizers:
        if not (hasattr(optimizer, "step") and hasattr(optimizer, "param_groups")):
            raise TypeError(f"optimizer takes an optimizer, not {type(optimizer)}.")


def before_calls(module: nn.Module, listener: Callable[[Any, Any], None]) -> Callable[[], None]:
    """Returns what unhooks it."""
    hook = private.uncompiled(lambda _, args, kwargs: listener(args, kwargs))
    return module.register_forward_pre_hook(hook, with_kwargs=True).remove


def after_calls(
    modules: Sequence[nn.Module], listener: Callable[[Any, Any, Any], None]
) -> Callable[[], None]:
    """``listener`` takes a module, its arguments and its result. Returns what unhooks it."""

    def hook(module: nn.Module, args: Any, result: Any) -> None:
        if private.current_node() is None:  # Else it is a recomputation.
            with private.without_autocast():
                listener(module, args, result)

    handles = [module.register_forward_hook(private.uncompiled(hook)) for module in modules]

    def unhook() -> None:
        while handles:
            handles.pop().remove()

    return unhook


def as_constant(tensor: torch.Tensor) -> torch.Tensor:
    """In float32, and with no gradient."""
    return tensor.detach().float()


class _Depth(threading.local):
    value = 0


class Watcher:
    shares_framework = True

    def __init__(self, watch: Watch, optimizers: Sequence[Any]) -> None:
        self._watch = watch
        self._optimizers = [_innermost(optimizer) for optimizer in optimizers]
        self._always: list[Switch] = [
            *(Patch(one, "step", functools.partial(self._wrap, one)) for one in self._optimizers),
            Patch(versions.GradScaler, "update", self._wrap_scaler),
            *[_AnyOptimizer(self._before, self._after)] * (not optimizers),
        ]
        self._calls = Patch(
            nn.Module, "__call__", lambda call: wrap_module_calls(call, self._enter, self._leave)
        )
        self._chosen: list[Switch] = []
        if watch.wants(Quantity.UNREDUCED_GRADIENT):
            self._chosen.append(_UnreducedGradients(watch))
        if watch.wants(Quantity.COMMUNICATION):
            self._chosen.append(Communication(watch, torch.distributed))
        self._sees_modules = any(
            map(watch.wants, (Quantity.ACTIVATION, Quantity.ACTIVATION_GRADIENT))
        )
        self._depth = _Depth()
        self._parameters: Parameters = []  # Set from the first optimizer's step to the last's end.
        self._unread: Parameters = []
        self._is_new = True  # It has yet to see whether the model runs under autocast.
        self._has_stepped = False
        with watch.guard:
            note_settings(watch.capture)

    def follow_capture(self) -> None:
        is_active = self._watch.capture.is_active
        turn(self._always, self._watch.capture.is_open)
        turn([self._calls], is_active and (self._sees_modules or self._is_new))
        turn(self._chosen, is_active)

    def remove(self) -> None:
        turn([*self._chosen, self._calls, *self._always], False)
        self._sees_modules = False

    def observe_without_step(self) -> None:
        if not self._optimizers:
            self._before(None)
        self._end(is_skipped=bool(self._optimizers))

    def _wrap(self, optimizer: Any, original: Callable[..., Any]) -> Any:
        """Lies outside the optimizer's hooks, among which a recording must not begin."""

        @functools.wraps(getattr(original, "__func__", original))
        def step(_: object, *args: Any, **kwargs: Any) -> Any:
            args, kwargs = self._before(optimizer, (None, *args), kwargs)
            result = original(*args[1:], **kwargs)
            self._after(optimizer)
            return result

        # A scheduler takes the method apart to wrap it.
        return types.MethodType(private.uncompiled(step, callees=False), optimizer)

    def _wrap_scaler(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def update(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            if not self._has_stepped:
                self._end(is_skipped=True)
            self._has_stepped = False
            return result

        return update

    @private.uncompiled
    def _before(self, optimizer: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Returns the arguments of the step. With a closure there are no gradients yet."""
        if not self._watch.capture.is_active:
            return args, kwargs

        def then_read(closure: Callable[..., Any]) -> Callable[..., Any]:
            def closure_then_read() -> Any:
                loss = closure()
                self._read_gradients(optimizer)
                return loss

            return closure_then_read

        with self._watch.guard:
            if not self._parameters:
                self._parameters = self._unread = self._watch.parameters()
                self._watch.observe_all(Quantity.INITIAL_WEIGHT, self._parameters)
            if optimizer is not None and self._is_new:
                note_optimizer(self._watch.capture, optimizer)
        if kwargs and callable(kwargs.get("closure")):
            return args, kwargs | {"closure": then_read(kwargs["closure"])}
        if len(args) > 1 and callable(args[1]):
            return (args[0], then_read(args[1]), *args[2:]), kwargs
        self._read_gradients(optimizer)
        return args, kwargs

    def _read_gradients(self, optimizer: Any) -> None:
        with self._watch.guard:
            due, self._unread = self._unread, []
            if not self._is_last(optimizer):
                own = _groups_of([optimizer])
                self._unread = [item for item in due if id(item[1]) not in own]
                due = [item for item in due if id(item[1]) in own]
            gradients = ((name, self._watch.gradient_of(one)) for name, one in due)
            self._watch.observe_all(Quantity.GRADIENT, gradients)
            for name, parameter in due if self._watch.reads_moments_first else ():
                self._watch.observe_moments(name, getattr(optimizer, "state", {}).get(parameter))
            if self._watch.reads_adam_steps and optimizer is not None:
                groups = _groups_of([optimizer])
                for name, parameter in due:
                    group, states = groups.get(id(parameter), ({}, {}))
                    self._watch.observe_moments(name, _adam_steps(group, states.get(parameter, {})))

    def _is_last(self, optimizer: Any) -> bool:
        return not self._optimizers or optimizer is self._optimizers[-1]

    @private.uncompiled
    def _after(self, optimizer: Any) -> None:
        self._has_stepped = True
        if self._is_last(optimizer):
            # A scaler leaves the skipping to a fused optimizer.
            self._end(bool(getattr(optimizer, "found_inf", False)), optimizer)

    def _end(self, is_skipped: bool, optimizer: Any = None) -> None:
        parameters, self._parameters, self._unread = self._parameters, [], []
        with self._watch.guard:
            groups = _groups_of(self._optimizers or filter(None, [optimizer]))
            for name, parameter in parameters:
                group, states = groups.get(id(parameter), ({}, None))
                state = None if states is None else states.get(parameter, {})
                # Megatron marks what it splits.
                traits = _native.SPLIT * bool(getattr(parameter, "tensor_model_parallel", False))
                self._watch.observe_weight(name, parameter, group.get("lr"), state, traits)
        self._is_new = self._is_new and not parameters
        self._watch.end_step(is_skipped)

    @private.uncompiled
    def _enter(self, module: nn.Module, args: Any, kwargs: Any) -> tuple[str, bool] | None:
        with self._watch.guard:
            path = self._watch.path_of(module)
            is_evaluating = not (module.training or torch.is_grad_enabled())
            if path is None or is_evaluating or private.is_tracing():
                return None
            if self._is_new and self._watch.capture.is_active:
                note_autocast(self._watch.capture)
            if not self._sees_modules:
                return None
            is_repeated = private.current_node() is not None
            if self._depth.value == 0 and not is_repeated:
                self._watch.begin_pass(module)
            self._watch.observe_side(path, "input", (args, kwargs), edge_of, is_repeated)
            self._depth.value += 1
            return path, is_repeated
        return None

    @private.uncompiled
    def _leave(self, call: tuple[str, bool] | None, _: object, result: Any, failed: bool) -> None:
        if call is not None:
            self._depth.value -= 1
            with self._watch.guard:
                self._watch.observe_side(call[0], "output", result, edge_of, call[1])


class _AnyOptimizer:
    def __init__(self, before: Callable[..., Any], after: Callable[[Any], None]) -> None:
        self._before = before
        self._after = after
        self._handles: list[Handle] = []

    def install(self) -> None:
        self._handles = self._handles or [
            register_optimizer_step_pre_hook(self._before_outer),
            register_optimizer_step_post_hook(self._after_outer),
        ]

    def remove(self) -> None:
        while self._handles:
            self._handles.pop().remove()

    def _before_outer(self, optimizer: Any, args: Any, kwargs: Any) -> Any:
        return None if is_inner_step() else self._before(optimizer, args, kwargs)

    def _after_outer(self, optimizer: Any, *_: object) -> None:
        if not is_inner_step():
            self._after(optimizer)


class _UnreducedGradients:
    """Each parameter's gradient as it is accumulated, which is before any reduction of it."""

    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self._handles: dict[int, Handle] = {}

    def install(self) -> None:
        for name, parameter in self._watch.parameters():
            self._listen(name, parameter)
        # FSDP2 puts the whole parameters in the shards' place while a module runs.
        for path, module in self._watch.modules():
            is_sharded = any(hasattr(p, "placements") for p in module.parameters(recurse=False))
            if is_sharded and id(module) not in self._handles:
                hook = functools.partial(self._listen_to_whole, path)
                self._handles[id(module)] = module.register_forward_pre_hook(hook)

    def remove(self) -> None:
        while self._handles:
            self._handles.popitem()[1].remove()

    @private.uncompiled
    def _listen_to_whole(self, path: str, module: nn.Module, _: object) -> None:
        for name, parameter in module.named_parameters(recurse=False):
            self._listen(f"{path}.{name}".lstrip("."), parameter)

    def _listen(self, name: str, parameter: Any) -> None:
        is_due = parameter.requires_grad and parameter.is_leaf
        if is_due and id(parameter) not in self._handles and not hasattr(parameter, "placements"):
            hook = torch.utils.hooks.unserializable_hook(functools.partial(self._observe, name))
            self._handles[id(parameter)] = parameter.register_post_accumulate_grad_hook(hook)

    @private.uncompiled
    def _observe(self, name: str, parameter: Any) -> None:
        with self._watch.guard, private.without_modes(), torch.no_grad():
            gradient = self._watch.gradient_of(parameter)
            # Megatron adds `grad` to `main_grad` after this hook, unless a kernel has done so.
            is_added = getattr(parameter, "grad_added_to_main_grad", False)
            if gradient is not parameter.grad and parameter.grad is not None and not is_added:
                gradient = gradient + parameter.grad
            self._watch.observe(Quantity.UNREDUCED_GRADIENT, name, gradient)


def _adam_steps(group: Mapping[str, Any], state: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    """The last update before the learning rate, with and without ``eps``."""
    count = float(state.get("step", group.get("step", 0)))
    if not (count and "betas" in group and {"exp_avg", "exp_avg_sq"} <= state.keys()):
        return {}
    mean = state["exp_avg"] / (1 - group["betas"][0] ** count)
    size = (state["exp_avg_sq"] / (1 - group["betas"][1] ** count)).sqrt()
    ratio = (mean / size).masked_fill(size == 0, 0)
    return {"adam_update": mean / (size + group.get("eps", 0)), "adam_ratio": ratio}


def _innermost(optimizer: Any) -> Any:
    """Accelerate and Lightning wrap an optimizer in one that does not always step."""
    while isinstance(optimizer, Optimizer) and hasattr(optimizer, "optimizer"):
        optimizer = optimizer.optimizer
    return optimizer


def _groups_of(optimizers: Any) -> dict[int, tuple[dict[str, Any], Any]]:
    """By the id of each parameter: its group, and the state of its optimizer."""
    return {
        id(parameter): (group, getattr(optimizer, "state", {}))
        for optimizer in optimizers
        for group in optimizer.param_groups
        for parameter in group["params"]
    }
