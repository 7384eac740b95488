"""Keeps Dynamo's graph beside the code that Inductor makes of it."""

from __future__ import annotations

import contextlib
import operator
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import fx, nn

from numprobe.torch.compiled import private
from numprobe.torch.versions import autocast_dtype


class Source:
    """A graph of Dynamo's as it was before the backend, and the state that it is guarded by."""

    def __init__(self, graph: fx.GraphModule, inputs: Sequence[Any], options: Mapping[str, Any]):
        self._graph = private.copy_of(graph)
        private.drop_examples(self._graph)
        #: The positions of Python's floats, which Dynamo passes as tensors if they may vary.
        self.number_inputs = [
            position
            for position, node in enumerate(self._placeholders(self._graph))
            if node.users and all(user.target == "item" for user in node.users)
        ]
        self.options = dict(options)
        self._has_gradients = torch.is_grad_enabled()
        devices = {one.device.type for one in inputs if isinstance(one, torch.Tensor)} - {"meta"}
        self._autocast = {kind: dtype for kind in devices if (dtype := autocast_dtype(kind))}
        self._models = _models_among(private.traced_modules(), inputs)

    def with_numbers(self, numbers: Mapping[int, float]) -> fx.GraphModule:
        """A copy of the graph in which these inputs are constants."""
        graph = private.copy_of(self._graph)
        placeholders = self._placeholders(graph)
        for position, number in numbers.items():
            for user in [*placeholders[position].users]:
                user.op, user.target, user.args = "call_function", operator.pos, (number,)
        graph.recompile()
        return graph

    @staticmethod
    def _placeholders(graph: fx.GraphModule) -> list[fx.Node]:
        return [node for node in graph.graph.nodes if node.op == "placeholder"]

    @contextlib.contextmanager
    def surroundings(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.set_grad_enabled(self._has_gradients))
            for kind, dtype in self._autocast.items():
                stack.enter_context(torch.autocast(kind, dtype))
            yield

    def models(self, inputs: Sequence[Any]) -> Iterator[nn.Module]:
        """The outermost ones that the graph stands for. It may also be run with others' weights."""
        for known, position, weight in self._models:
            if (model := known()) is not None and inputs[position] is weight():
                yield model


def _models_among(
    modules: Sequence[nn.Module], inputs: Sequence[Any]
) -> list[tuple[weakref.ref[nn.Module], int, weakref.ref[nn.Parameter]]]:
    positions = {id(one): position for position, one in enumerate(inputs)}
    inner = {id(child) for module in modules for child in module.children()}
    models = []
    for module in modules:
        weight = next((one for one in module.parameters() if id(one) in positions), None)
        if id(module) not in inner and weight is not None:
            models.append((weakref.ref(module), positions[id(weight)], weakref.ref(weight)))
    return models


class CompiledCall:
    """What Dynamo calls for a graph. It outlives a recording, and each one patches its call."""

    def __init__(self, function: Callable[..., Any], source: Source) -> None:
        self._function = function
        self.source = source
        #: For compiling ahead of time.
        self.serialize = getattr(function, "serialize", None)

    def __call__(self, *inputs: Any) -> Any:
        return self._function(*inputs)
