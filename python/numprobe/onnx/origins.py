"""The modules and source lines that PyTorch's two exporters leave on a node."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import onnx

from numprobe.adapter import SourceFrame, frames_in

_FRAMEWORK_CODE = ("/torch/nn/", "/torch/_", "/torch/onnx/", "/torch/jit/", "<eval_with_key>")
_QUOTED = re.compile(r"'([^']*)'")
#: As the TorchScript exporter writes a frame, the innermost first.
_SCRIPT_FRAME = re.compile(r"^(.+)\((\d{1,9})\): (\S+)$", re.MULTILINE)


class Module(NamedTuple):
    path: str
    class_name: str


class Origin(NamedTuple):
    #: From the outermost, without the model itself.
    modules: tuple[Module, ...]
    frames: list[SourceFrame]


def origins_of(nodes: Sequence[onnx.NodeProto], initializers: Collection[str]) -> list[Origin]:
    """A quantiser's nodes have no metadata, and are named after the tensor that they take."""
    origins = [*map(_origin_of, nodes)]
    known = {
        module.path: one.modules[: at + 1]
        for one in origins
        for at, module in enumerate(one.modules)
    }
    users: dict[str, Origin] = {}
    for at, node in reversed([*enumerate(nodes)]):
        is_bare = not node.metadata_props and "/" not in node.name
        weights = (name for name in node.input if name in initializers and "::" not in name)
        path = next((name.rpartition(".")[0] for name in weights if "." in name), "")
        if is_bare and path:
            origins[at] = Origin(_modules_at(path, known), [])
        elif node.op_type.lower().endswith("quantizelinear") or (is_bare and "quant" in node.name):
            origins[at] = users.get(node.output[0], origins[at])
        users.update(dict.fromkeys(node.input, origins[at]))
    return origins


def _modules_at(path: str, known: Mapping[str, tuple[Module, ...]]) -> tuple[Module, ...]:
    outer = path
    while outer and outer not in known:
        outer = outer.rpartition(".")[0]
    own = () if outer == path else (Module(path, path.rpartition(".")[2]),)
    return known.get(outer, ()) + own


def _origin_of(node: onnx.NodeProto) -> Origin:
    notes = {note.key.removeprefix("pkg.torch.onnx."): note.value for note in node.metadata_props}
    if "name_scopes" not in notes:
        return Origin(_modules_in_name(node.name), _script_frames(node.doc_string))
    # The last of each is the FX node's own.
    paths, classes = (
        _QUOTED.findall(notes.get(key, ""))[:-1] for key in ("name_scopes", "class_hierarchy")
    )
    modules = (Module(path, name.rpartition(".")[2]) for path, name in zip(paths, classes) if path)
    return Origin(tuple(modules), frames_in(notes.get("stack_trace", ""), _FRAMEWORK_CODE))


def _modules_in_name(name: str) -> tuple[Module, ...]:
    """Such as /encoder/layer.0/MatMul. A numbered child repeats its parent: /net/net.0/Gemm."""
    modules, path, outer = [], "", None
    for scope in filter(None, name.split("/")[:-1]):
        path = f"{path}.{scope.removeprefix(f'{outer}.') if outer else scope}".lstrip(".")
        modules.append(Module(path, scope))
        outer = scope
    return tuple(modules)


def _script_frames(text: str) -> list[SourceFrame]:
    return [
        SourceFrame(file, int(line), function, "", any(map(file.__contains__, _FRAMEWORK_CODE)))
        for file, line, function in reversed(_SCRIPT_FRAME.findall(text))
    ]
