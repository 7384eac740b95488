"""Finds the calls of modules in a graph of ATen operators, and the values at their edges."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import fx

from numprobe.adapter import SourceFrame
from numprobe.torch.compiled import private
from numprobe.torch.compiled.places import user_frames
from numprobe.torch.fx_metadata import ModuleFrame, modules_of

_Stack = tuple[ModuleFrame, ...]
_Item = TypeVar("_Item")


class ModuleCall(NamedTuple):
    module: ModuleFrame
    #: The lines that all its nodes come from.
    frames: list[SourceFrame]
    #: Positions among the graph's inputs, followed by ``Boundaries.nodes``.
    inputs: list[int]
    outputs: list[int]
    #: The graph's inputs that its own nodes take, among which are its weights.
    own_inputs: list[int]
    #: What its own nodes add before they take a root: a number, or the position of an input.
    epsilons: list[float | int]
    calls: list[ModuleCall]


class Boundaries(NamedTuple):
    #: The outermost, in their order.
    calls: list[ModuleCall]
    nodes: list[fx.Node]


def find_boundaries(module: fx.GraphModule, is_backward: bool) -> Boundaries:
    """In a backward graph only gradients count, and not what is saved or computed again."""
    placeholders = [node for node in module.graph.nodes if node.op == "placeholder"]
    stacks = _gradient_stacks(module) if is_backward else _forward_stacks(module)
    returned = set() if is_backward else set(private.visible_outputs(module))
    positions = {node: position for position, node in enumerate(placeholders)}

    def places(nodes: Iterable[fx.Node]) -> list[int]:
        tensors = (node for node in nodes if isinstance(node.meta.get("val"), torch.Tensor))
        distinct = dict.fromkeys(map(_uncopied, tensors))
        return [positions.setdefault(node, len(positions)) for node in distinct]

    def calls_among(nodes: Iterable[fx.Node], depth: int) -> list[ModuleCall]:
        members: dict[ModuleFrame, list[fx.Node]] = {}
        for node in nodes:
            if len(stacks[node]) > depth:
                members.setdefault(stacks[node][depth], []).append(node)
        return [call_of(frame, own, depth) for frame, own in members.items()]

    def call_of(frame: ModuleFrame, nodes: list[fx.Node], depth: int) -> ModuleCall:
        inside = set(nodes)
        sources = [(node, one) for node in nodes for one in node.all_input_nodes if one in stacks]
        # An eager module has such a number as an attribute, so as an input it finds no partner.
        sources = [(node, one) for node, one in sources if is_backward or not _passed_number(one)]
        return ModuleCall(
            frame,
            _common([*filter(None, map(user_frames, nodes))]),
            places(one for _, one in sources if one not in inside),
            places(
                node
                for node in nodes
                if node in returned or any(u in stacks and u not in inside for u in node.users)
            ),
            [
                positions[one]
                for node, one in sources
                if one.op == "placeholder" and len(stacks[node]) == depth + 1
            ],
            [*_epsilons((node for node in nodes if len(stacks[node]) == depth + 1), positions)],
            calls_among(nodes, depth + 1),
        )

    calls = calls_among(stacks, 0)
    return Boundaries(calls, [*positions][len(placeholders) :])


def _forward_stacks(module: fx.GraphModule) -> dict[fx.Node, _Stack]:
    stacks: dict[fx.Node, _Stack] = {}
    for node in module.graph.nodes:
        if node.op == "placeholder":
            stacks[node] = ()
        elif node.op == "call_function" and node.target is not torch.ops.aten.copy_.default:
            stacks[node] = _stack_of(node, stacks) or _stack_between(node, stacks)
    return stacks


def _stack_between(node: fx.Node, known: dict[fx.Node, _Stack]) -> _Stack:
    """A pass may make a node with no module. It is in any call that both feeds and uses it."""
    sources = [known[one] for one in node.all_input_nodes if one in known]
    pairs = itertools.product(sources, map(modules_of, node.users))
    return max((tuple(_common(pair)) for pair in pairs), key=len, default=())


def _gradient_stacks(module: fx.GraphModule) -> dict[fx.Node, _Stack]:
    stacks: dict[fx.Node, _Stack] = dict.fromkeys(private.gradient_inputs(module), ())
    for node in module.graph.nodes:
        sources = [stacks[one] for one in node.all_input_nodes if one in stacks]
        if node.op != "call_function" or not sources:
            continue
        stacks[node] = _stack_of(node, stacks)
        # A sum of gradients has no forward node. It lies in the innermost module that it can.
        if not stacks[node] and node.target is torch.ops.aten.add.Tensor:
            users = [*map(modules_of, node.users)]
            choices = [_common(sources), *(_common([source, *users]) for source in sources)]
            stacks[node] = max(map(tuple, choices), key=len)
    return stacks


def _stack_of(node: fx.Node, known: dict[fx.Node, _Stack]) -> _Stack:
    whole: Any = node.args[0] if node.target is operator.getitem else None
    return known[whole] if whole in known else modules_of(node)


def _epsilons(nodes: Iterable[fx.Node], positions: dict[fx.Node, int]) -> Iterator[float | int]:
    """Every norm is decomposed into a sum and its root. Dynamo passes a number that may vary."""
    aten = torch.ops.aten
    roots = (node for node in nodes if node.target in (aten.rsqrt.default, aten.sqrt.default))
    sums = (root.all_input_nodes[0] for root in roots)
    for term in (one.args[1] for one in sums if one.target in (aten.add.Tensor, aten.add.Scalar)):
        if isinstance(term, float):
            yield term
        elif isinstance(term, fx.Node) and (number := _passed_number(term)):
            yield positions[number]


def _passed_number(node: fx.Node) -> fx.Node | None:
    if node.target is torch.ops.prims.convert_element_type.default:
        node = node.all_input_nodes[0]
    value = node.meta.get("val")
    if node.op != "placeholder" or not isinstance(value, torch.Tensor):
        return None
    return node if value.is_cpu and value.shape == () and value.dtype == torch.float64 else None


def _uncopied(node: fx.Node) -> fx.Node:
    """Inductor drops a copy, such as dropout leaves when it is off, unless that is returned."""
    while node.target is torch.ops.aten.clone.default and not node.kwargs:
        node = node.all_input_nodes[0]
    return node


def _common(sequences: Sequence[Sequence[_Item]]) -> list[_Item]:
    """What they all begin with."""
    prefix = []
    for first, *others in zip(*sequences):
        if any(other != first for other in others):
            break
        prefix.append(first)
    return prefix
