"""The names of modules and of what they own."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import NamedTuple

import torch
from torch import nn

from numprobe._native import Capture, Kind, Phase
from numprobe.torch import private


class Place(NamedTuple):
    module: weakref.ref[nn.Module]
    #: None for a wrapper, such as DistributedDataParallel, which is no call of its own.
    path: str | None


class _Root:
    def __init__(self, module: nn.Module, prefix: str) -> None:
        self.module = weakref.ref(module)
        self.prefix = prefix
        self.recorded_in_step = -1


class Models:
    """The models of a recording. It keeps none of them alive, and does not change them."""

    def __init__(self, capture: Capture, given: Mapping[str, nn.Module]) -> None:
        self._capture = capture
        self._roots: list[_Root] = []
        self._places: dict[int, tuple[Place, _Root]] = {}
        self._owners: dict[int, tuple[str, str]] = {}
        #: Whether a backward pass has left gradients that may still be reduced or clipped.
        self.has_open_gradients = False
        for prefix, module in given.items():
            self._add_root(module, prefix)

    def place_of(self, module: nn.Module) -> Place | None:
        known = self._places.get(id(module))
        return known[0] if known is not None and known[0].module() is module else None

    def owner_of(self, parameter: torch.Tensor) -> tuple[str, str] | None:
        """The module path and the name of a parameter that was recorded in this step."""
        return self._owners.get(id(parameter))

    def meet(self, module: nn.Module) -> None:
        """Prepare for a call of ``module`` from outside any other."""
        if self.place_of(module) is None:
            for root in self._roots:
                self._index(root)
        if self.place_of(module) is None:
            root_module = _outermost_owner(module)
            self._add_root(root_module, self._free_prefix(root_module))
        self._record_state(self._places[id(module)][1])

    def record_gradients(self, *, final: bool) -> None:
        """``final`` gradients are about to be used, so any reduction of them has finished."""
        self.has_open_gradients = not final
        for root in self._roots:
            self._record_state(root)
            for path, is_parameter, name, tensor in self._state(root):
                if is_parameter and (gradient := gradient_of(tensor)) is not None:
                    values = {"out": gradient}
                    self._capture.snapshot(Kind.GRADIENT, name, path, values, Phase.BACKWARD, final)

    def record_state(self) -> None:
        for root in self._roots:
            self._record_state(root)

    def _record_state(self, root: _Root) -> None:
        if root.recorded_in_step == self._capture.step:
            return
        if all(other.recorded_in_step != self._capture.step for other in self._roots):
            self._owners.clear()
        root.recorded_in_step = self._capture.step
        self._index(root)
        for path, is_parameter, name, tensor in self._state(root):
            self._owners[id(tensor)] = path, name
            kind = Kind.PARAMETER if is_parameter else Kind.BUFFER
            self._capture.snapshot(kind, name, path, {"out": tensor}, Phase.FORWARD)

    def _state(self, root: _Root) -> Iterator[tuple[str, bool, str, torch.Tensor]]:
        seen = set()
        for place, owner in list(self._places.values()):
            module = place.module()
            if owner is not root or module is None:
                continue
            for is_parameter, name, tensor in private.own_state(module):
                if id(tensor) not in seen:
                    seen.add(id(tensor))
                    yield place.path or "", is_parameter, name, tensor

    def _add_root(self, module: nn.Module, prefix: str) -> None:
        self._roots = [root for root in self._roots if root.module() is not None]
        self._places = {key: item for key, item in self._places.items() if item[0].module()}
        self._roots.append(_Root(module, prefix))
        self._index(self._roots[-1])

    def _index(self, root: _Root) -> None:
        module = root.module()
        pending = [] if module is None else [(module, root.prefix)]
        seen = set()
        while pending:
            module, path = pending.pop()
            if id(module) in seen or (
                self.place_of(module) and self._places[id(module)][1] != root
            ):
                continue
            seen.add(id(module))
            inner = _wrapped_name(module)
            self._places[id(module)] = Place(weakref.ref(module), None if inner else path), root
            for name, child in reversed(list(module.named_children())):
                pending.append((child, path if name == inner else f"{path}.{name}".lstrip(".")))

    def _free_prefix(self, module: nn.Module) -> str:
        """The first model with weights is the root; others go by their class."""
        taken = {root.prefix for root in self._roots if root.module() is not None}
        has_model = any(_has_weights(root.module()) for root in self._roots)
        if not has_model and "" not in taken and _has_weights(module):
            return ""
        while inner := _wrapped_name(module):
            module = module.get_submodule(inner)
        name = type(module).__name__
        candidates = [name, *(f"{name}_{number}" for number in range(1, len(taken) + 1))]
        return next(prefix for prefix in candidates if prefix not in taken)


def prefixes_of(model: object) -> dict[str, nn.Module]:
    """The argument ``model`` of ``record`` as the path of each root."""
    roots: dict[str, nn.Module]
    if isinstance(model, Mapping):
        roots = {str(name): module for name, module in model.items()}
    elif isinstance(model, list | tuple):
        roots = {str(position): module for position, module in enumerate(model)}
    else:
        roots = {} if model is None else {"": model}  # type: ignore[dict-item]
    for module in roots.values():
        if not isinstance(module, nn.Module):
            raise TypeError(
                f"model takes a torch.nn.Module, or a list or dict of them, not {type(module)}."
            )
    return roots


def gradient_of(parameter: torch.Tensor) -> torch.Tensor | None:
    """Megatron accumulates into ``main_grad``."""
    main: torch.Tensor | None = getattr(parameter, "main_grad", None)
    return parameter.grad if main is None and parameter.is_leaf else main


def _has_weights(module: nn.Module | None) -> bool:
    return module is not None and next(module.parameters(), None) is not None


def _wrapped_name(module: nn.Module) -> str | None:
    if isinstance(module, nn.parallel.DistributedDataParallel | nn.DataParallel):
        return "module"
    names = (name for name, _ in module.named_children())
    return next((name for name in names if name in private.WRAPPED_MODULE_NAMES), None)


def _outermost_owner(module: nn.Module) -> nn.Module:
    """The model whose method, such as ``forward`` or ``generate``, calls ``module`` directly."""
    frame: FrameType | None = sys._getframe() if _has_weights(module) else None
    while frame is not None:
        if frame.f_code.co_varnames[:1] == ("self",):
            caller = frame.f_locals.get("self")
            if isinstance(caller, nn.Module) and any(part is module for part in caller.modules()):
                module = caller
        frame = frame.f_back
    return module
