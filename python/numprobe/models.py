"""The names of modules and of what they own."""

from __future__ import annotations

import itertools
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import FrameType
from typing import Any, NamedTuple, Protocol

from numprobe._native import Capture, Kind, Phase, Ticket

Module = Any
Tensor = Any


class Split(NamedTuple):
    """Each of ``parts`` ranks holds an equal part along ``dim``, of each of ``stride`` tensors."""

    dim: int
    parts: int
    own_part: int
    stride: int


class Anatomy(Protocol):
    """How a framework builds models of modules."""

    #: For messages, such as "torch.nn.Module".
    module_name: str

    def is_module(self, value: object) -> bool: ...
    def is_container(self, module: Module) -> bool:
        """Whether it only holds modules or parameters, and is never called."""

    def children(self, module: Module) -> Iterable[tuple[str, Module]]: ...
    def gradient_of(self, parameter: Tensor) -> Tensor | None: ...

    def own_state(self, module: Module) -> Iterable[tuple[bool, str, Tensor]]:
        """(is a parameter, name, tensor) for what belongs to the module and not to its children."""

    def split_of(self, module: Module, parameter: Tensor) -> Split | None:
        """For a parameter that says how it is split over ranks."""

    def wrapped_name(self, module: Module) -> str | None:
        """If the module only wraps a model, the name of the child that is the model."""


class ModuleObserver(Protocol):
    """Told of each call of a module that is recorded. The result of one that failed is None."""

    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...
    def after(self, opened: Any, forward: Ticket, result: object) -> None: ...


class State(NamedTuple):
    path: str
    is_parameter: bool
    name: str
    tensor: Tensor


class StateFollower(Protocol):
    """Replaces a model's state by a golden run's."""

    def meet(self, modules: Sequence[tuple[str, str]], state: Sequence[State]) -> None:
        """Before the model's first call in a step. ``modules`` are paths and classes."""

    def gradient(self, path: str, name: str, gradient: Tensor) -> None: ...
    def update(self, path: str, name: str, gradient: Tensor, state: object) -> None: ...


class Place(NamedTuple):
    module: weakref.ref[Module]
    #: None for a wrapper, such as DistributedDataParallel, which is no call of its own.
    path: str | None


#: A module that is called by itself may have been added to one of the first so many models.
_ROOTS_SEARCHED = 16


class _Root:
    def __init__(self, module: Module, prefix: str, freed: list[_Root]) -> None:
        own = weakref.ref(self)
        self.module = weakref.ref(module, lambda _: freed.extend(filter(None, [own()])))
        self.prefix = prefix
        #: By the id of each module.
        self.places: dict[int, Place] = {}
        self.recorded_in_step = -1
        self.has_declared_splits = False


class Models:
    """The models of a recording. It keeps none of them alive, and does not change them."""

    def __init__(self, capture: Capture, anatomy: Anatomy, given: Mapping[str, Module]) -> None:
        self._capture = capture
        self._anatomy = anatomy
        self._roots: dict[_Root, None] = {}
        self._freed: list[_Root] = []
        self._prefixes: set[str] = set()
        #: For each class, a number below which all its prefixes are taken.
        self._numbers: dict[str, int] = {}
        self._owners_step = self._state_step = self._gradients_step = -1
        self._places: dict[int, tuple[Place, _Root]] = {}
        #: By the id of a parameter of this step: the path of its module, and its name there.
        self.owners: dict[int, tuple[str, str]] = {}
        #: Whether a backward pass has left gradients that may still be reduced or clipped.
        self.has_open_gradients = False
        self.follower: StateFollower | None = None
        self.adopt(given)

    def adopt(self, roots: Mapping[str, Module]) -> None:
        for prefix, module in roots.items():
            if self.place_of(module) is None:
                self._add_root(module, prefix)

    def place_of(self, module: Module) -> Place | None:
        known = self._places.get(id(module))
        return known[0] if known is not None and known[0].module() is module else None

    def owner_of(self, parameter: Tensor) -> tuple[str, str] | None:
        """The module path and the name of a parameter that was recorded in this step."""
        return self.owners.get(id(parameter))

    def meet(self, module: Module) -> None:
        """Prepare for a call of ``module`` from outside any other."""
        if self.place_of(module) is None:
            self._drop_freed_roots()
            for root in itertools.islice(self._roots, _ROOTS_SEARCHED):
                self._index(root)
        if self.place_of(module) is None:
            root_module = self._outermost_owner(module)
            self._add_root(root_module, self._free_prefix(root_module))
        self._record_state(self._places[id(module)][1])

    def record_gradients(self, *, final: bool) -> None:
        """``final`` gradients are about to be used, so any reduction of them has finished."""
        self.has_open_gradients = not final
        for root in [*self._roots]:
            self._record_state(root)
            for path, is_parameter, name, tensor in self._state(root):
                if is_parameter and (gradient := self._anatomy.gradient_of(tensor)) is not None:
                    values = {"out": gradient}
                    self._capture.snapshot(Kind.GRADIENT, name, path, values, Phase.BACKWARD, final)
                    if self.follower is not None and not final:
                        self.follower.gradient(path, name, gradient)

    def record_gradients_for_update(self, parameters: Iterable[Tensor]) -> None:
        """Of all parameters at first. Each further optimizer adds only its own."""
        if self.has_open_gradients or self._gradients_step != self._capture.step:
            self._gradients_step = self._capture.step
            self.record_gradients(final=True)
            return
        for parameter in parameters:
            owner, gradient = self.owner_of(parameter), self._anatomy.gradient_of(parameter)
            if owner is not None and gradient is not None:
                values = {"out": gradient}
                self._capture.snapshot(
                    Kind.GRADIENT, owner[1], owner[0], values, Phase.BACKWARD, True
                )

    def record_final_state(self, is_wanted: Callable[[Tensor], bool] = lambda _: True) -> None:
        """What a step leaves in buffers, and in weights that no optimizer has updated.

        For steps whose writes are not all seen as operators.
        """
        for root in [*self._roots]:
            if root.recorded_in_step != self._capture.step:
                continue
            for path, is_parameter, name, tensor in self._state(root):
                if (self.has_open_gradients or not is_parameter) and is_wanted(tensor):
                    kind, values = Kind.PARAMETER if is_parameter else Kind.BUFFER, {"out": tensor}
                    self._capture.snapshot(kind, name, path, values, Phase.OPTIMIZER, opaque=True)

    def parameters(self) -> Iterator[tuple[str, str, Tensor]]:
        """Each with the path of its module and its name there. A tied one comes for each."""
        for place, _ in list(self._places.values()):
            module = place.module()
            for is_parameter, name, tensor in (
                self._anatomy.own_state(module) if module is not None else ()
            ):
                if is_parameter:
                    yield place.path or "", name, tensor

    def record_state(self) -> None:
        if self._state_step != self._capture.step:
            self._state_step = self._capture.step
            for root in [*self._roots]:
                self._record_state(root)

    def _record_state(self, root: _Root) -> None:
        if root.recorded_in_step == self._capture.step:
            return
        if self._owners_step != self._capture.step:
            self._owners_step = self._capture.step
            self.owners.clear()
        root.recorded_in_step = self._capture.step
        self._index(root)
        if not root.has_declared_splits:
            self._declare_splits(root)
        state = list(self._state(root))
        if self.follower is not None:
            self.follower.meet(list(self._modules(root)), state)
        for path, is_parameter, name, tensor in state:
            self.owners[id(tensor)] = path, name
            kind = Kind.PARAMETER if is_parameter else Kind.BUFFER
            self._capture.snapshot(kind, name, path, {"out": tensor}, Phase.FORWARD)

    def _declare_splits(self, root: _Root) -> None:
        root.has_declared_splits = True
        for place in list(root.places.values()):
            module = place.module()
            for _, name, tensor in () if module is None else self._anatomy.own_state(module):
                if split := self._anatomy.split_of(module, tensor):
                    self._capture.declare_split(f"{place.path or ''}.{name}".lstrip("."), *split)

    def _modules(self, root: _Root) -> Iterator[tuple[str, str]]:
        for place in root.places.values():
            module = place.module()
            if not (module is None or place.path is None or self._anatomy.is_container(module)):
                yield place.path, type(module).__name__

    def _state(self, root: _Root) -> Iterator[State]:
        seen: dict[int, Tensor] = {}  # It holds them, as packed weights are unpacked each time.
        for place in list(root.places.values()):
            if (module := place.module()) is None:
                continue
            for is_parameter, name, tensor in self._anatomy.own_state(module):
                if id(tensor) not in seen:
                    seen[id(tensor)] = tensor
                    yield State(place.path or "", is_parameter, name, tensor)

    def _add_root(self, module: Module, prefix: str) -> None:
        root = _Root(module, prefix, self._freed)
        self._roots[root] = None
        self._prefixes.add(prefix)
        self._state_step = -1
        self._index(root)

    def _drop_freed_roots(self) -> None:
        while self._freed:
            root = self._freed.pop()
            del self._roots[root]
            self._prefixes.discard(root.prefix)
            self._numbers.clear()
            for key in root.places:
                if key in self._places and self._places[key][1] is root:
                    del self._places[key]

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
            inner = self._anatomy.wrapped_name(module)
            place = root.places[id(module)] = Place(weakref.ref(module), None if inner else path)
            self._places[id(module)] = place, root
            for name, child in reversed(list(self._anatomy.children(module))):
                pending.append((child, path if name == inner else f"{path}.{name}".lstrip(".")))

    def _free_prefix(self, module: Module) -> str:
        """The first model with weights is the root; others go by their class."""
        is_first = "" not in self._prefixes and self._has_weights(module)
        if is_first and not any(self._has_weights(root.module()) for root in self._roots):
            return ""
        while inner := self._anatomy.wrapped_name(module):
            module = dict(self._anatomy.children(module))[inner]
        name = type(module).__name__
        number = self._numbers.get(name, 0)
        while (prefix := f"{name}_{number}" if number else name) in self._prefixes:
            number += 1
        self._numbers[name] = number
        return prefix

    def _has_weights(self, module: Module | None) -> bool:
        return module is not None and has_weights(module, self._anatomy)

    def _outermost_owner(self, module: Module) -> Module:
        """The model whose method, such as ``forward`` or ``generate``, calls it directly."""
        frame: FrameType | None = sys._getframe(1) if self._has_weights(module) else None
        while frame is not None:
            if frame.f_code.co_varnames[:1] == ("self",):
                caller = frame.f_locals.get("self")
                if self._anatomy.is_module(caller) and any(
                    part is module for part in modules_within(caller, self._anatomy)
                ):
                    module = caller
            frame = frame.f_back
        return module


def modules_within(module: Module, anatomy: Anatomy) -> Iterator[Module]:
    pending, seen = [module], {id(module)}
    while pending:
        module = pending.pop()
        yield module
        for _, child in anatomy.children(module):
            if id(child) not in seen:
                seen.add(id(child))
                pending.append(child)


def named_modules(
    roots: Mapping[str, Module], anatomy: Anatomy
) -> Iterator[tuple[str, str, Module]]:
    """Each module with its path as the framework gives it, and as it is without wrappers."""
    pending, seen = [(prefix, prefix, root) for prefix, root in roots.items()], set()
    while pending:
        given, path, module = pending.pop()
        if id(module) not in seen:
            seen.add(id(module))
            yield given, path, module
            inner = anatomy.wrapped_name(module)
            for name, child in reversed(list(anatomy.children(module))):
                own = path if name == inner else f"{path}.{name}".lstrip(".")
                pending.append((f"{given}.{name}".lstrip("."), own, child))


def has_weights(module: Module, anatomy: Anatomy) -> bool:
    parts = modules_within(module, anatomy)
    return any(is_parameter for part in parts for is_parameter, _, _ in anatomy.own_state(part))


def roots_of(model: object) -> dict[str, Module]:
    """The argument ``model`` of ``record`` as the path of each root."""
    if isinstance(model, Mapping):
        return {str(name): module for name, module in model.items()}
    if isinstance(model, (list, tuple)):
        return {str(position): module for position, module in enumerate(model)}
    return {} if model is None else {"": model}


def checked_roots(model: object, anatomy: Anatomy) -> dict[str, Module]:
    roots = roots_of(model)
    for module in roots.values():
        if not anatomy.is_module(module):
            raise TypeError(
                f"model takes a {anatomy.module_name}, or a list or dict of them, "
                f"not {type(module)}."
            )
    return roots
