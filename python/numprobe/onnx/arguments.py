"""A node's operator and arguments as the engine takes them."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import numpy
import onnx
from onnx import AttributeProto

from numprobe import _native
from numprobe.onnx.model import inputs_of, subgraphs_of


@dataclasses.dataclass(frozen=True)
class Setting:
    """An argument that runs may differ in, such as a name or a dtype."""

    text: str

    def __str__(self) -> str:
        return self.text


class Signature(NamedTuple):
    name: str
    #: By argument, the name of its tensor.
    tensors: dict[str, str]
    scalars: dict[str, Any]
    #: How many nodes run inside it, in subgraphs or in a function.
    hidden: int


def signature_of(node: onnx.NodeProto, model: onnx.ModelProto) -> Signature:
    version = next((one.version for one in model.opset_import if one.domain == node.domain), 1)
    formal: list[str] = []
    attributes: list[AttributeProto] = []
    if onnx.defs.has(node.op_type, version, node.domain):
        schema = onnx.defs.get_schema(node.op_type, version, node.domain)
        formal = [one.name for one in schema.inputs]
        attributes = [one.default_value for one in schema.attributes.values()]
    tensors = {
        formal[at] if at < len(formal) else f"input{at}": name
        for at, name in enumerate(inputs_of(node))
        if name
    }
    given = {one.name: _scalar(one) for one in (*attributes, *node.attribute)}
    scalars = {key: value for key, value in given.items() if value is not None}
    scalars[_native.NODE_ARGUMENT] = Setting(node.name or node.output[0])
    own = (node.domain, node.op_type)
    bodies = [one.node for one in model.functions if (one.domain, one.name) == own]
    hidden = sum(map(len, (*bodies, *(graph.node for graph in subgraphs_of(node)))))
    return Signature(f"onnx.{node.op_type}", tensors, scalars, hidden)


def _scalar(attribute: AttributeProto) -> object:
    if attribute.type == AttributeProto.FLOAT:
        return _as_typed(attribute.f)
    if attribute.type == AttributeProto.FLOATS:
        return str([*map(_as_typed, attribute.floats)])
    if attribute.type == AttributeProto.STRING:
        return attribute.s.decode(errors="replace")
    if attribute.type == AttributeProto.INT:
        is_dtype = attribute.name in ("to", "dtype", "stash_type")
        return Setting(str(attribute.i)) if is_dtype else attribute.i
    return list(attribute.ints) if attribute.type == AttributeProto.INTS else None


def _as_typed(number: float) -> float:
    """The shortest decimal that gives this float32 is the number that the user wrote."""
    return float(str(numpy.float32(number)))
