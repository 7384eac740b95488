"""An ONNX model's file, its initializers, and the inputs that it takes."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

Array = numpy.ndarray[Any, Any]


class Model:
    def __init__(self, source: object) -> None:
        self.folder = Path.cwd()
        name = "The model"
        if isinstance(source, (str, os.PathLike)):
            self.folder, name = Path(source).absolute().parent, os.fspath(source)
            source = Path(source).read_bytes()
        elif isinstance(source, onnx.ModelProto):
            source = source.SerializeToString()
        if not isinstance(source, bytes):
            raise TypeError(
                f"model takes a path, an onnx.ModelProto or its bytes, not {type(source)}."
            )
        #: Without external data, which stays in its files.
        self.bytes = source
        try:
            self.proto = onnx.ModelProto.FromString(source)
        except DecodeError:
            self.proto = onnx.ModelProto()
        self.graph = self.proto.graph
        if not self.graph.output:
            raise ValueError(f"{name} is not an ONNX model, or is cut short.")
        self.has_external_data = any(tensor.external_data for tensor in self.graph.initializer)

    def array_of(self, tensor: onnx.TensorProto) -> Array:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
        place = {entry.key: entry.value for entry in tensor.external_data}
        size = int(numpy.prod(tensor.dims)) * dtype.itemsize
        if not place or size == 0 or int(place.get("length", size)) != size:  # Or packed bits.
            return onnx.numpy_helper.to_array(tensor, str(self.folder))
        file, offset = self.folder / place["location"], int(place.get("offset", 0))
        return numpy.memmap(file, dtype, "r", offset, tuple(tensor.dims)).view(numpy.ndarray)

    def checked_inputs(self, given: object) -> dict[str, Array]:
        """In the model's order, as arrays of their own."""
        optional = {tensor.name for tensor in self.graph.initializer}
        needed = [one.name for one in self.graph.input if one.name not in optional]
        if not isinstance(given, Mapping):
            raise TypeError(
                f"inputs takes a dict with the keys {needed}, or a list of such dicts, "
                f"not {type(given)}."
            )
        declared = {one.name: one.type for one in self.graph.input}
        if unknown := [name for name in given if name not in declared]:
            raise ValueError(f"The model has no input {unknown[0]!r}. It takes {needed}.")
        if missing := [name for name in needed if name not in given]:
            raise ValueError(f"The input {missing[0]!r} is missing. The model takes {needed}.")
        return {
            name: _checked(name, given[name], kind.tensor_type)
            if kind.HasField("tensor_type")
            else given[name]
            for name, kind in declared.items()
            if name in given
        }


def _checked(name: str, value: Any, declared: onnx.TypeProto.Tensor) -> Array:
    dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type)
    try:
        array = numpy.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The input {name!r} is no array of {dtype}: {error}") from error
    if not hasattr(value, "dtype") and numpy.can_cast(array.dtype, dtype, "same_kind"):
        array = array.astype(dtype)
    if array.dtype != dtype and dtype.kind != "O":
        raise ValueError(f"The input {name!r} is {array.dtype}, and the model takes {dtype}.")
    sizes = [
        axis.dim_value if axis.HasField("dim_value") and axis.dim_value >= 0 else None
        for axis in declared.shape.dim
    ]
    if declared.HasField("shape") and (
        len(sizes) != array.ndim
        or any(size not in (None, own) for size, own in zip(sizes, array.shape))
    ):
        axes = ", ".join(
            axis.dim_param or "any" if size is None else str(size)
            for size, axis in zip(sizes, declared.shape.dim)
        )
        raise ValueError(
            f"The input {name!r} has shape {list(array.shape)}, and the model takes [{axes}]."
        )
    return array.copy()


def subgraphs_of(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def inputs_of(node: onnx.NodeProto) -> list[str]:
    """Also what its subgraphs take from outside. One that is left out has an empty name."""
    names = list(node.input)
    for graph in subgraphs_of(node):
        own = {one.name for one in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        used = (name for inner in graph.node for name in inputs_of(inner))
        names += dict.fromkeys(name for name in used if name and name not in own)
    return names
