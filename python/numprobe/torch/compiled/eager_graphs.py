"""Stores the eager graph of each compiled region with the run, for ``numprobe check``.

Inductor's own graph will not do: a wrong decomposition is already in it.
"""

from __future__ import annotations

import hashlib
import operator
import os
import threading
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import fx

from numprobe.gradients import leaves
from numprobe.torch.compiled import private
from numprobe.torch.compiled.places import innermost_module, user_frames
from numprobe.torch.compiled.sources import Source
from numprobe.torch.compiled.stored_graph import FOLDER, Form, Node, StoredGraph
from numprobe.torch.memory import dtype_name

#: Each takes a good part of a compilation, and decoding has new shapes for every token.
_MOST_SHAPES = 4
_MOST_CONSTANT_ELEMENTS = 1 << 16
_SETTINGS = (torch.dtype, torch.device, torch.layout, torch.memory_format)


class _NotStorable(Exception):
    """Its message is the reason."""


class EagerGraphs:
    def __init__(self, run: Path) -> None:
        self._folder = run.absolute() / FOLDER
        self._known: weakref.WeakKeyDictionary[Source, dict[object, dict[str, str]]] = (
            weakref.WeakKeyDictionary()
        )

    def store(self, source: Source, inputs: Sequence[Any]) -> dict[str, str]:
        """Returns the name of its "file", or the "problem"."""
        known = self._known.setdefault(source, {})
        numbers = {position: inputs[position].item() for position in source.number_inputs}
        key = (
            *(getattr(one, "shape", type(one) is int and one) for one in inputs),
            *numbers.values(),
        )
        if key not in known and len(known) == _MOST_SHAPES:
            return {"problem": f"its graph is kept for the first {_MOST_SHAPES} shapes only"}
        if key not in known:
            # A new thread has none of this one's modes, hooks and transforms, and is not recorded.
            thread = threading.Thread(
                target=lambda: known.setdefault(key, self._write(source, inputs, numbers))
            )
            thread.start()
            thread.join()
        return known[key]

    def _write(
        self, source: Source, inputs: Sequence[Any], numbers: dict[int, float]
    ) -> dict[str, str]:
        try:
            if any(hasattr(one, "__tensor_flatten__") for one in inputs):
                raise _NotStorable("it takes a subclass of Tensor")
            with source.surroundings():
                lowered = private.lower(source.with_numbers(numbers), inputs)
            text = _Translation(lowered, source).graph().text().encode()
            name = f"{hashlib.sha256(text).hexdigest()[:16]}.json"
            self._folder.mkdir(exist_ok=True)
            # Other ranks write the same file.
            own = self._folder / f"{name}.{os.uname().nodename}.{os.getpid()}"
            own.write_bytes(text)
            own.replace(self._folder / name)
        except _NotStorable as obstacle:
            return {"problem": str(obstacle)}
        except Exception as error:
            cause = f"{type(error).__name__}: {error}".splitlines()[0][:120]
            return {"problem": f"its eager graph could not be stored ({cause})"}
        return {"file": name}


class _Translation:
    def __init__(self, lowered: private.Lowered, source: Source) -> None:
        self._lowered = lowered
        self._source = source
        self._values: list[Form] = []
        self._nodes: list[Node] = []
        #: What stands for each node as an argument.
        self._encoded: dict[fx.Node, Any] = {}

    def graph(self) -> StoredGraph:
        module, count = self._lowered
        *nodes, output = module.graph.nodes
        gradients = private.gradient_inputs(module)
        inputs = [node for node in nodes if node.op == "placeholder" and node not in gradients]
        changed: dict[int, fx.Node] = {}
        for node in nodes:
            if node.op == "placeholder":
                self._add_value(node)
            elif node.target is torch.ops.aten.copy_.default and node.args[0] in inputs:
                changed[inputs.index(node.args[0])] = node.args[1]
                self._encoded[node] = self._encoded[node.args[1]]
            elif node.target is not operator.getitem:
                self._add_node(node)
        outputs = [one for _, one in leaves(output.args[0])]
        count = len(outputs) if count is None else count
        return StoredGraph(
            self._values,
            self._nodes,
            [self._number(node) for node in inputs],
            [number for node in gradients if (number := self._number(node)) is not None],
            self._labelled("out", outputs[:count])
            | self._labelled("args", [*map(changed.get, range(len(inputs)))]),
            self._labelled("out", outputs[count:]),
            {
                key: value
                for key, value in self._source.options.items()
                if isinstance(value, int) and "cudagraph" not in key
            },
        )

    def _number(self, node: Any) -> int | None:
        encoded = self._encoded[node] if isinstance(node, fx.Node) else None
        return encoded["value"] if isinstance(encoded, dict) else None

    def _labelled(self, name: str, nodes: Sequence[Any]) -> dict[str, int]:
        numbers = enumerate(map(self._number, nodes))
        return {f"{name}.{place}": number for place, number in numbers if number is not None}

    def _add_value(self, node: fx.Node, example: Any = None) -> int | None:
        example = node.meta.get("val") if example is None else example
        if not isinstance(example, torch.Tensor):
            self._encoded[node] = self._encode(example)
            return None
        self._encoded[node] = {"value": len(self._values)}
        self._values.append(Form(dtype_name(example), [*example.shape], [*example.stride()]))
        return len(self._values) - 1

    def _add_node(self, node: fx.Node) -> None:
        if node.op == "get_attr":
            tensor = operator.attrgetter(str(node.target))(self._lowered.module)
            if not isinstance(tensor, torch.Tensor):
                raise _NotStorable("it has a subgraph, as control flow and flex_attention do")
            if tensor.numel() > _MOST_CONSTANT_ELEMENTS or tensor.is_complex():
                raise _NotStorable("it holds a large or complex constant")
            self._add_value(node, tensor)
            self._nodes.append(Node("constant", [tensor.tolist()], {}, len(self._values) - 1))
            return
        if private.has_effects(node.target):
            raise _NotStorable(f"{node.target} needs its ranks, or has other effects")
        if not private.is_operator(node.target) or private.writes_arguments(node.target):
            raise _NotStorable(f"{node.target} is no plain operator")
        results: Any
        if isinstance(example := node.meta.get("val"), (list, tuple)):
            results = [None] * len(example)
            for user in node.users:
                place: Any = user.args[1]
                if results[place] is None:
                    results[place] = self._add_value(user, example[place])
                else:
                    self._encoded[user] = {"value": results[place]}
        elif (results := self._add_value(node)) is None:
            return
        frames = user_frames(node)
        self._nodes.append(
            Node(
                str(node.target),
                self._encode(node.args),
                {key: self._encode(given) for key, given in node.kwargs.items()},
                results,
                innermost_module(node),
                *((frames[-1].file, frames[-1].line, frames[-1].code) if frames else ("", 0, "")),
            )
        )

    def _encode(self, given: Any) -> Any:
        if isinstance(given, fx.Node):
            return self._encoded[given]
        if isinstance(given, (list, tuple)):
            return [*map(self._encode, given)]
        if isinstance(given, _SETTINGS):
            return {"setting": str(given)}
        if given is None or isinstance(given, (int, float, str)):
            return given
        raise _NotStorable(f"an operator takes a {type(given).__name__}")
