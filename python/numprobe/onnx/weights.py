"""Which initializers are a model's weights, and what PyTorch called them."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import onnx

from numprobe.onnx.model import Array, Model
from numprobe.onnx.origins import Origin

#: Names that an exporter gives to what it has computed.
_GENERATED = re.compile(r"::|^/|^(val|const|_val)_?\d|^\d+$")
#: A module that does no more than this is one layer, so its constants are its weight and bias.
_LAYER = {"MatMul", "Gemm", "Conv", "ConvTranspose", "Add"}


class Weight(NamedTuple):
    module: str
    name: str
    #: As PyTorch holds it.
    array: Array


def initializers_of(model: Model) -> dict[str, Array]:
    """An exporter keeps equal weights once, and gives the others as ``Identity`` of that."""
    arrays = {tensor.name: model.array_of(tensor) for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type == "Identity" and node.input[0] in arrays:
            arrays[node.output[0]] = arrays[node.input[0]]
    return arrays


def weights_of(
    nodes: Sequence[onnx.NodeProto], origins: Sequence[Origin], arrays: dict[str, Array]
) -> dict[str, Weight]:
    weights = {}
    for name, array in arrays.items():
        if not _GENERATED.search(name) and ("." in name or array.size > 1):
            module, _, own = name.rpartition(".")
            weights[name] = Weight(module, own, array)
    for module, node in _layers(nodes, origins):
        for name, role in zip(node.input[1:], ("weight", "bias")):
            if name in arrays and name not in weights:
                array = arrays[name].T if node.op_type == "MatMul" else arrays[name]
                weights[name] = Weight(module, role, array)
    return weights


def _layers(
    nodes: Sequence[onnx.NodeProto], origins: Sequence[Origin]
) -> Iterator[tuple[str, onnx.NodeProto]]:
    inside = collections.defaultdict(list)
    for node, origin in zip(nodes, origins):
        for module in origin.modules:
            inside[module.path].append((node, module == origin.modules[-1]))
    for path, members in inside.items():
        products = [node for node, _ in members if node.op_type != "Add"]
        if len(products) == 1 and all(own and node.op_type in _LAYER for node, own in members):
            yield path, products[0]
