"""The modules and source lines from which the nodes of an FX graph were traced."""

from __future__ import annotations

import re
import sys
import traceback
from types import CodeType
from typing import NamedTuple

import torch
from torch import fx

from numprobe.adapter import SourceFrame, folder_of, frames_in

#: How the file names of the code that FX generates begin.
GRAPH_FILES = ("<eval_with_key>", "fx_generated_")
#: The variable through which Dynamo came to a module, such as ``L['args'][0]``.
_VARIABLE = re.compile(r"^(?:[LG]\['[^']*'\](?:\[\d+\])*|fn(?=\.|$)|self(?=\.|$))")
_SUBSCRIPT = re.compile(r"(?:\._modules)?\['?([^\]']*)'?\]")
_ASSIGNED = re.compile(r"\s*(\w+)\s*[:=]")


class ModuleFrame(NamedTuple):
    #: Tells the calls of modules in a graph apart.
    key: str
    #: Below the module that runs the graph.
    path: str
    class_name: str


Origin = tuple[tuple[ModuleFrame, ...], list[SourceFrame]]


def modules_of(node: fx.Node) -> tuple[ModuleFrame, ...]:
    """From the outermost. A node of a backward graph gives those of its forward one."""
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    modules = []
    for key, (source, kind) in stack.items():
        path = _SUBSCRIPT.sub(r".\1", _VARIABLE.sub("", source)).lstrip(".")
        name = kind.__name__ if isinstance(kind, type) else str(kind).rpartition(".")[2]
        modules.append(ModuleFrame(f":{key}", path, name))
    return tuple(modules)


def frames_of(node: fx.Node) -> list[SourceFrame]:
    """From the outermost."""
    return frames_in(node.meta.get("stack_trace") or "", (folder_of(torch), *GRAPH_FILES))


class GraphLines:
    """Finds the node that a line of generated code computes."""

    def __init__(self) -> None:
        #: By the file name of each graph's code. It keeps no graph alive.
        self._origins: dict[str, dict[int, Origin]] = {}

    def origin_of(self, code: CodeType, line: int) -> Origin | None:
        """While that code runs on this thread."""
        if code.co_filename not in self._origins:
            self._origins[code.co_filename] = {
                number: (modules_of(node), frames_of(node))
                for number, node in _nodes_by_line(code).items()
            }
        return self._origins[code.co_filename].get(line)


def _nodes_by_line(code: CodeType) -> dict[int, fx.Node]:
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()) if frame.f_code is code)
    module = next((frame.f_locals.get("self") for frame in frames), None)
    if not isinstance(module, fx.GraphModule):
        return {}
    nodes = {node.name: node for node in module.graph.nodes}
    names = (_ASSIGNED.match(text) for text in module.code.splitlines())
    return {line: nodes[name[1]] for line, name in enumerate(names, 1) if name and name[1] in nodes}
