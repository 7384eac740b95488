"""What a framework's monitor tells the engine of each step."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

from numprobe import _native
from numprobe._native import Capture, Quantity
from numprobe.adapter import Guard, TensorBridge
from numprobe.gradients import Edge, Handle, leaves
from numprobe.models import Anatomy, named_modules

Parameters = list[tuple[str, Any]]
_COMPENSATIONS = ("master", "compensation", "kahan")


class Watch:
    def __init__(
        self,
        capture: Capture,
        engine: _native.Monitor,
        anatomy: Anatomy,
        roots: Mapping[str, Any],
        bridge: TensorBridge,
        end_step: Callable[[bool], None],
    ) -> None:
        self.capture = capture
        self.guard = Guard(capture)
        self.engine = engine
        self.wants = engine.wants
        self.observe = engine.observe
        self.roots = roots
        #: Takes whether the optimizer's step was skipped.
        self.end_step = end_step
        #: Before the step.
        self.reads_moments_first = False
        #: Megatron's ``main_grad``, where a parameter has one, and not its ``grad``.
        self.reads_main_gradients = True
        #: With the moments: the step that Adam makes of them.
        self.reads_adam_steps = False
        #: Asked as a collective is called, with its name.
        self.admits_collective: Callable[[str], bool] = lambda name: True
        self._anatomy = anatomy
        self._tensor_type = bridge.tensor_type
        self._paths: dict[int, str] = {}
        self._passes: dict[int, int] = {}  # By the id of a root.
        self.micro_step = 0
        self._handles: list[Handle] = []

    def modules(self) -> list[tuple[str, Any]]:
        named = named_modules(self.roots, self._anatomy)
        return [(path, one) for _, path, one in named if not self._anatomy.wrapped_name(one)]

    def parameters(self) -> Parameters:
        """A tied one comes under its first name."""
        found: dict[int, tuple[str, Any]] = {}
        for path, module in self.modules():
            for is_parameter, name, tensor in self._anatomy.own_state(module):
                if is_parameter:
                    found.setdefault(id(tensor), (f"{path}.{name}".lstrip("."), tensor))
        return list(found.values())

    def gradient_of(self, parameter: Any) -> Any:
        if not self.reads_main_gradients and hasattr(parameter, "main_grad"):
            return parameter.grad
        return self._anatomy.gradient_of(parameter)

    def path_of(self, module: object) -> str | None:
        if not self._paths:
            self._paths = {id(one): path for path, one in self.modules()}
        return self._paths.get(id(module))

    def begin_pass(self, module: object) -> None:
        """For a call of a module from outside any other of the model."""
        self.micro_step = self._passes[id(module)] = self._passes.get(id(module), -1) + 1

    def observe_side(
        self,
        path: str,
        side: str,
        value: object,
        edge_of: Callable[[object], Edge | None],
        is_repeated: bool = False,
    ) -> None:
        """The inputs or the outputs of a module, and their gradients when those arrive."""
        tensors = [leaf for _, leaf in leaves(value) if isinstance(leaf, self._tensor_type)]
        for name, tensor in zip(side_names(path, side, len(tensors)), tensors):
            if not is_repeated:
                self.observe(Quantity.ACTIVATION, name, tensor, self.micro_step)
            if self.wants(Quantity.ACTIVATION_GRADIENT) and (edge := edge_of(tensor)):
                self._handles.append(edge.listen(self._listener(name, self.micro_step)))

    def observe_weight(
        self, name: str, weight: Any, rate: object, state: Mapping[str, Any] | None, traits: int
    ) -> None:
        """After the step. ``state`` is None if no optimizer holds the weight."""
        traits |= 0 if weight.requires_grad else _native.FROZEN
        traits |= _native.UNOPTIMIZED if state is None else 0
        if any(word in str(key).lower() for key in state or () for word in _COMPENSATIONS):
            traits |= _native.COMPENSATED
        if not self.reads_moments_first:
            self.observe_moments(name, state)
        number = float(rate) if isinstance(rate, (int, float)) else None
        self.observe(Quantity.WEIGHT, name, weight, 0, traits, number)

    def observe_moments(self, name: str, state: Mapping[str, Any] | None) -> None:
        named = ((f"{name}:{key}", value) for key, value in (state or {}).items() if key != "step")
        self.observe_all(Quantity.MOMENT, named)

    def observe_all(self, quantity: Quantity, named: Iterable[tuple[str, Any]]) -> None:
        for name, tensor in named if self.wants(quantity) else ():
            self.observe(quantity, name, tensor)

    def clear(self) -> None:
        while self._handles:
            self._handles.pop().remove()
        self._paths.clear()
        self._passes.clear()

    def _listener(self, name: str, micro_step: int) -> Callable[[object], None]:
        return lambda value: self.observe(Quantity.ACTIVATION_GRADIENT, name, value, micro_step)


def side_names(path: str, side: str, count: int) -> list[str]:
    return [f"{path}:{side}" + (f".{i}" if count > 1 else "") for i in range(count)]


class Watcher(Protocol):
    """A framework's side of a monitor."""

    #: Whether it can stay hooked in while a recording runs.
    shares_framework: bool

    def follow_capture(self) -> None:
        """Hook in as far as the capture wants now."""

    def remove(self) -> None: ...

    def observe_without_step(self) -> None:
        """For a step that the user ends, and in which no optimizer has stepped."""
