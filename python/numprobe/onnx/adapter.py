"""Writes one run of a model's nodes as a step."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from types import CodeType
from typing import Any

import numpy

from numprobe._native import NODE_ARGUMENT, UNNAMED, Capture, Kind, Phase, Ticket
from numprobe.adapter import DeviceQueue, FrameRole, PlainTensors, TensorDescription, frame_role
from numprobe.onnx.arguments import Setting, Signature, signature_of
from numprobe.onnx.model import Array, Model
from numprobe.onnx.origins import Module
from numprobe.onnx.plan import Placed, Plan, written_name

#: An integer tensor of no more elements is taken for a shape, which is no result of a module.
_MOST_AXES = 8


class ArrayBridge:
    tensor_type: type = numpy.ndarray
    plain: PlainTensors | None = None
    queue: DeviceQueue | None = None
    setting_types: tuple[type, ...] = (Setting,)

    def __init__(self) -> None:
        self.is_grad_enabled: Callable[[], bool] = lambda: False

    def describe(self, array: Array) -> TensorDescription:
        whole = array
        while isinstance(whole.base, numpy.ndarray):
            whole = whole.base
        strides = [stride // array.itemsize for stride in array.strides]
        address = array.__array_interface__["data"][0]
        return TensorDescription(array.dtype.name, array.shape, strides, address, whole)

    def to_host(self, array: Array) -> Array:
        return array

    def frame_role(self, code: CodeType) -> FrameRole:
        return frame_role(code, ())


class StepWriter:
    def __init__(self, capture: Capture, written: Model, seen: Model) -> None:
        self._capture = capture
        self._plan = Plan(written, seen)
        self._signatures = [signature_of(one.node, seen.proto) for one in self._plan.nodes]
        self._results = [one.name for one in written.graph.output]
        #: What this step has recorded, by the name that it has in the graph that runs.
        self._values: dict[str, Any] = {}
        #: What nodes have made, by its name in the written graph, with its place in their order.
        self._made: dict[str, tuple[int, Any]] = {}
        self._open: list[tuple[Module, Ticket, int]] = []

    def write(
        self, inputs: Mapping[str, Any], values: Mapping[str, Any], plain: Sequence[Any] | None
    ) -> None:
        """``plain`` are the results of an optimised session that shows nothing else."""
        capture, plan = self._capture, self._plan
        for weight in plan.weights.values():
            kind = Kind.BUFFER if weight.array.dtype.kind in "bi" else Kind.PARAMETER
            capture.snapshot(kind, weight.name, weight.module, {"out": weight.array}, Phase.FORWARD)
        self._values = {name: plan.initializers[name] for name in plan.weights} | dict(inputs)
        self._made = {name: (-1, value) for name, value in inputs.items()}
        model = capture.begin(Kind.MODULE, "ONNX model", "", dict(inputs), source=[])
        for placed, signature in zip(plan.nodes, self._signatures):
            self._enter(placed)
            self._write_node(placed, signature, values)
        self._leave(0)
        for name in plan.initializers:
            self._constant(name, None)
        results = {name: self._values.get(name, values[name]) for name in self._results}
        for name, result in zip(self._results, plain or ()):
            if not _have_same_bits(results[name], result):
                arguments = {"input": results[name], **_named("optimised session")}
                ticket = capture.begin(Kind.OPERATOR, "onnx.Optimised", None, arguments, source=[])
                capture.end(ticket, {"out": result})
                results[name] = result
        capture.end(model, {"out": results})
        self._values, self._made = {}, {}

    def _write_node(self, placed: Placed, signature: Signature, values: Mapping[str, Any]) -> None:
        capture = self._capture
        arguments = {key: self._constant(name, placed) for key, name in signature.tensors.items()}
        for _ in range(signature.hidden):
            capture.add_gap("nodes inside subgraphs and functions not seen", placed.node.name)
        kind = Kind.REGION if signature.hidden else Kind.OPERATOR
        ticket = capture.begin(
            kind, signature.name, None, arguments | signature.scalars, source=placed.origin.frames
        )
        outputs = {name: values[name] for name in placed.node.output if name}
        results = [*outputs.values()]
        capture.end(ticket, {"out": results[0] if len(results) == 1 else results})
        for name, value in outputs.items():
            self._made.setdefault(written_name(name), (len(self._values), value))
            self._values[name] = value

    def _constant(self, name: str, user: Placed | None) -> Any:
        """A constant is made where it is first used, as PyTorch would."""
        if name not in self._values:
            plan, operator, sources = self._plan, "onnx.Constant", []
            array = plan.initializers[name] if name in plan.initializers else plan.folded.get(name)
            if user and user.weights and name in plan.folded and plan.is_computed(name):
                operator, sources = "onnx.Folded", [self._values[one] for one in user.weights]
            arguments = {"weights": sources or None, **_named(name)}
            frames = user.origin.frames if user else []
            ticket = self._capture.begin(Kind.OPERATOR, operator, None, arguments, source=frames)
            self._capture.end(ticket, {"out": array})
            self._values[name] = array
        return self._values[name]

    def _enter(self, placed: Placed) -> None:
        modules = placed.origin.modules
        kept = 0
        while kept < min(len(modules), len(self._open)) and self._open[kept][0] == modules[kept]:
            kept += 1
        self._leave(kept)
        for module in modules[kept:]:
            inputs = self._boundary(module, 0, -1)
            ticket = self._capture.begin(
                Kind.MODULE, module.class_name, module.path, inputs, source=placed.origin.frames
            )
            self._open.append((module, ticket, len(self._values)))

    def _leave(self, kept: int) -> None:
        while len(self._open) > kept:
            module, ticket, first = self._open.pop()
            self._capture.end(ticket, self._boundary(module, 1, first))

    def _boundary(self, module: Module, side: int, first: int) -> dict[str, object]:
        names = self._plan.boundaries.get(module, ([], []))[side]
        made = (self._made[name] for name in names if name in self._made)
        return {UNNAMED: [one for at, one in made if at >= first and _is_data(one)] or None}


def _named(name: str) -> dict[str, Setting]:
    return {NODE_ARGUMENT: Setting(name)}


def _is_data(value: object) -> bool:
    if not isinstance(value, numpy.ndarray):
        return False
    return value.dtype.kind != "i" or value.ndim > 1 or value.size > _MOST_AXES


def _have_same_bits(first: Any, second: Any) -> bool:
    if isinstance(first, numpy.ndarray) and first.dtype.kind != "O":
        return bool(first.shape == second.shape and first.tobytes() == second.tobytes())
    if isinstance(first, list):
        return len(first) == len(second) and all(map(_have_same_bits, first, second))
    return bool(numpy.array_equal(first, second))
