"""Places the nodes that run in the modules of the model as it was written."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import onnx

from numprobe import _native
from numprobe.onnx.model import Model, inputs_of
from numprobe.onnx.origins import Module, Origin, origins_of
from numprobe.onnx.weights import initializers_of, weights_of

#: Before the name of a float16 tensor, for its copy in the float32 that a kernel needs.
_WIDENED = "InsertedPrecisionFreeCast_"


class Placed(NamedTuple):
    node: onnx.NodeProto
    origin: Origin
    #: The weights of the written nodes that it stands for.
    weights: list[str]


def written_name(name: str) -> str:
    return name.removeprefix(_WIDENED)


class Plan:
    def __init__(self, written: Model, seen: Model) -> None:
        self._nodes = list(written.graph.node)
        self.initializers = initializers_of(written)
        self._origins = origins_of(self._nodes, self.initializers)
        self._makers = {name: at for at, node in enumerate(self._nodes) for name in node.output}
        self._makers.pop("", None)
        self.weights = weights_of(self._nodes, self._origins, self.initializers)
        #: What the optimiser has computed beforehand, and its copies of ``Constant`` nodes.
        self.folded = {
            tensor.name: seen.array_of(tensor)
            for tensor in seen.graph.initializer
            if tensor.name not in self.initializers
        }
        nodes = [node for node in seen.graph.node if node.output[0] not in self.initializers]
        placed = self._place(nodes)
        numbers = _Numbers()
        order = _native.order_by_module([numbers.of(one.node, one.origin) for one in placed])
        self.nodes = [placed[position] for position in order]
        # From the written graph, as a fused node may have taken a part of a module's work.
        graph = [*map(numbers.of, self._nodes, self._origins)]
        for node, (_, inputs, _) in zip(self._nodes, graph):
            if node.domain == "com.microsoft":  # The file itself has been optimised.
                inputs.clear()
        graph.append(([], numbers.all(one.name for one in written.graph.output), []))
        keys: list[Any] = list(numbers)
        #: The names of each module's inputs and outputs.
        self.boundaries: dict[Module, tuple[list[str], list[str]]] = {
            keys[module]: ([keys[one] for one in inputs], [keys[one] for one in outputs])
            for module, inputs, outputs in _native.module_boundaries(graph)
        }

    def is_computed(self, name: str) -> bool:
        """Whether the written graph makes it, and with another node than ``Constant``."""
        maker = self._makers.get(written_name(name))
        return maker is None or self._nodes[maker].op_type != "Constant"

    def _place(self, nodes: Sequence[onnx.NodeProto]) -> list[Placed]:
        kept = {written_name(name) for node in nodes for name in node.output}
        by_name = {node.name: at for at, node in enumerate(self._nodes) if node.name}
        wanted: dict[str, Origin] = {}
        placed = []
        for node in reversed(nodes):
            makers = (self._makers.get(written_name(name)) for name in node.output)
            last = next((at for at in makers if at is not None), by_name.get(node.name))
            if last is None:  # One that the optimiser added belongs to the node that uses it.
                origin = next(filter(None, map(wanted.get, node.output)), Origin((), []))
                placed.append(Placed(node, origin, []))
            else:
                placed.append(self._place_as(node, last, kept))
            wanted.update(dict.fromkeys(node.input, placed[-1].origin))
        return placed[::-1]

    def _place_as(self, node: onnx.NodeProto, last: int, kept: set[str]) -> Placed:
        replaced = [last]
        for at in replaced:
            for name in self._nodes[at].input if self._nodes[at].op_type != "Shape" else ():
                maker = self._makers.get(name)
                if maker is not None and name not in kept and maker not in replaced:
                    replaced.append(maker)
        names = (name for at in replaced for name in self._nodes[at].input)
        weights = [name for name in dict.fromkeys(names) if name in self.weights]
        # A fused node lies around all that it computes. A sum that it took in says little.
        slight = ("Add", "Cast", "Constant", "Identity")
        main = [at for at in replaced if self._nodes[at].op_type not in slight] or [last]
        if node.op_type == self._nodes[last].op_type:
            main = [last]
        levels = zip(*(self._origins[at].modules for at in main))
        common = itertools.takewhile(lambda level: len(set(level)) == 1, levels)
        origin = Origin(tuple(level[0] for level in common), self._origins[main[0]].frames)
        return Placed(node, origin, weights)


class _Numbers(collections.UserDict[Hashable, int]):
    def all(self, keys: Iterable[Hashable]) -> list[int]:
        return [self.data.setdefault(key, len(self.data)) for key in keys if key]

    def of(self, node: onnx.NodeProto, origin: Origin) -> tuple[list[int], list[int], list[int]]:
        return self.all(origin.modules), self.all(inputs_of(node)), self.all(node.output)
