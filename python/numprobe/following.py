"""Puts a golden run's tensors in the place of this run's own. The engine says which."""

from __future__ import annotations

import copy
import ctypes
import json
import math
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from numprobe import _native
from numprobe._native import Capture, Follower, Kind, Phase, Replacement, Ticket
from numprobe.adapter import Guard, WrongGoldenRun
from numprobe.gradients import GradientTaps, leaves
from numprobe.models import Anatomy, Module, State, modules_within

Tensor = Any


class TensorWriter(Protocol):
    """What following needs of a framework. Nothing here may be recorded."""

    def can_overwrite(self, tensor: Tensor) -> bool:
        """False for a quantised or sparse tensor, and for one whose elements share memory."""

    def copy(self, tensor: Tensor) -> Tensor | None:
        """One that can be overwritten and hands its gradient on; None if there is no such."""

    def overwrite(self, tensor: Tensor, golden: Replacement) -> None:
        """Autograd must not notice, so that what it has saved of the tensor follows too."""


class FollowedCall(NamedTuple):
    #: The path and the class.
    module: tuple[str, str]
    outer: int
    #: ``outer`` if the call has no golden partner.
    scope: int
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class _Thread(threading.local):
    scope = 0


def open_golden(
    path: Path, options: str, process: tuple[int, int], roots: Iterable[Module], anatomy: Anatomy
) -> Follower | None:
    """None unless the options ask to follow. Raises ValueError for a run that cannot be."""
    if not json.loads(options).get("follow"):
        return None
    follower = Follower(path, options, *process)
    modules = [module for root in roots for module in modules_within(root, anatomy)]
    _check_model(follower, [state for module in modules for *_, state in anatomy.own_state(module)])
    return follower


def memory_of(golden: Replacement) -> ctypes.Array[ctypes.c_char]:
    """It is mapped, and must not be written."""
    address, size = golden.memory
    return (ctypes.c_char * size).from_address(address)


class Following:
    def __init__(
        self, follower: Follower, capture: Capture, writer: TensorWriter, taps: GradientTaps
    ) -> None:
        self._follower = follower
        self._capture = capture
        self._guard = Guard(capture)
        self._writer = writer
        self._taps = taps
        self._thread = _Thread()
        self._has_met_model = False
        for key, value in follower.facts():
            capture.add_fact(key, value)

    def meet(self, modules: Sequence[tuple[str, str]], state: Sequence[State]) -> None:
        if state and not self._has_met_model:
            self._has_met_model = True
            _check_model(self._follower, [one.tensor for one in state])
        names = [(one.is_parameter, one.path, one.name) for one in state]
        tensors = {str(position): one.tensor for position, one in enumerate(state)}
        for golden in self._follower.meet(self._capture, modules, names, tensors):
            own = state[int(golden.label)]
            self._put(_native.FOLLOWED_STATE, own.path, "out", own.tensor, golden, Phase.FORWARD)

    def enter(
        self, path: str, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], in_node: bool
    ) -> FollowedCall:
        outer, inputs = self._thread.scope, {"args": args, **kwargs}
        scope, goldens = self._follower.enter(self._capture, outer, (path, name), inputs, in_node)
        self._thread.scope = scope
        inputs = self._put_all(_native.FOLLOWED_INPUT, None, inputs, goldens, in_node)
        # A keyword may be called "args" too.
        if "args" not in kwargs:
            args = inputs.pop("args")
        return FollowedCall((path, name), outer, scope, args, inputs)

    def leave(self, call: FollowedCall, ticket: Ticket, result: Any, in_node: bool) -> Any:
        """Returns what the caller is to get. A call that failed has the result None."""
        self._thread.scope = call.outer
        if call.scope == call.outer or result is None:
            return result
        results = {"out": result}
        goldens, labels = self._follower.leave(self._capture, call.scope, call.module, results)
        results = self._put_all(_native.FOLLOWED_RESULT, call.module[0], results, goldens, in_node)

        def follow(label: str, gradient: Tensor) -> None:
            values = {label: gradient}
            for golden in self._follower.result_gradient(self._capture, call.scope, label, values):
                self._put(_native.FOLLOWED_GRADIENT, None, label, gradient, golden, forward=ticket)

        edges = self._taps.edges_of(results)
        self._taps.listen_last({label: edges[label] for label in labels if label in edges}, follow)
        return results["out"]

    def gradient(self, path: str, name: str, gradient: Tensor) -> None:
        """For a parameter, after a backward pass."""
        full, values = f"{path}.{name}".lstrip("."), {"out": gradient}
        for golden in self._follower.parameter(self._capture, Kind.GRADIENT, full, values):
            self._put(_native.FOLLOWED_GRADIENT, path, name, gradient, golden)

    def update(self, path: str, name: str, gradient: Tensor, state: object) -> None:
        """Before an optimizer updates a parameter."""
        full, values = f"{path}.{name}".lstrip("."), {"grad": gradient, "state": state}
        for golden in self._follower.parameter(self._capture, Kind.UPDATE, full, values):
            role, label = _native.FOLLOWED_STATE, golden.label
            if label == "grad":
                role, label = _native.FOLLOWED_GRADIENT, name
            self._put(
                role, path, label, dict(leaves(values))[golden.label], golden, Phase.OPTIMIZER
            )

    def draw(
        self, name: str, drawn: Tensor, in_node: bool, put: Callable[[Replacement], None]
    ) -> None:
        """Inside an operator, for its random numbers or the indices that it has chosen."""
        with self._guard:
            scope, values = self._thread.scope, {"out": drawn}
            for golden in self._follower.draw(self._capture, scope, name, values, in_node):
                put(golden)

    def _put_all(
        self, role: str, path: str | None, values: Any, goldens: list[Replacement], in_node: bool
    ) -> Any:
        tensors = dict(leaves(values)) if goldens else {}
        # What is passed twice, as in self-attention, stays one tensor.
        done: dict[tuple[int, int], Tensor] = {}
        for golden in goldens:
            own = tensors[golden.label]
            key = id(own), golden.memory[0]
            if key not in done:
                must_copy = golden.needs_copy or not self._writer.can_overwrite(own)
                into = self._writer.copy(own) if must_copy else own
                done[key] = own if into is None else into
                if into is not None:
                    self._put(role, path, golden.label, own, golden, None, into, in_node=in_node)
            if done[key] is not own:
                values = _with_leaf(values, golden.label, done[key])
        return values

    def _put(
        self,
        role: str,
        path: str | None,
        label: str,
        own: Tensor,
        golden: Replacement,
        phase: Phase | None = Phase.BACKWARD,
        into: Tensor | None = None,
        **place: Any,
    ) -> None:
        into = own if into is None else into
        with self._guard:
            if self._writer.can_overwrite(into):
                inputs = {label: own, **golden.arguments}
                ticket = self._capture.begin(Kind.API, role, path, inputs, phase, **place)
                self._writer.overwrite(into, golden)
                self._capture.end(ticket, {label: into}, written=True)


def _check_model(follower: Follower, state: Iterable[Tensor]) -> None:
    unique = {id(tensor): tensor for tensor in state if "Uninit" not in type(tensor).__name__}
    try:
        follower.check_model([math.prod(tensor.shape) for tensor in unique.values()])
    except ValueError as error:
        raise WrongGoldenRun(str(error)) from None


def _with_leaf(value: Any, label: str, leaf: Tensor) -> Any:
    """A copy of nested containers, with another of their ``leaves``."""
    if not label:
        return leaf
    if isinstance(value, (list, tuple)):
        position, _, rest = label.partition(".")
        items = [*value]
        items[int(position)] = _with_leaf(items[int(position)], rest, leaf)
        return getattr(value, "_make", type(value))(items)
    value = copy.copy(value)
    members: Any = value if isinstance(value, Mapping) else vars(value)
    key = next(key for key in members if f"{label}.".startswith(f"{key}."))
    members[key] = _with_leaf(members[key], label[len(str(key)) + 1 :], leaf)
    return value
