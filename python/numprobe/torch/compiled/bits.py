"""Whether two compilations of one graph gave the same results."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import fx

#: Threads add into these results atomically, so their bits vary from run to run of one kernel.
_SCATTERS = re.compile(r"index_put|index_add|scatter_add|scatter_reduce|embedding_dense_backward")
_UNORDERED_ON_DEVICES = re.compile(r"attention_backward|convolution_backward|pool\w+_backward")
_MOST_ROUNDINGS = 4


def unordered_outputs(module: fx.GraphModule) -> set[int]:
    """The positions of those that follow from a sum in no fixed order."""
    unordered: set[fx.Node] = set()
    for node in module.graph.nodes:
        if node.op == "output":
            return {place for place, one in enumerate(node.args[0]) if one in unordered}
        if unordered.intersection(node.all_input_nodes) or _is_unordered(node):
            unordered.add(node)
    return set()


def _is_unordered(node: fx.Node) -> bool:
    if node.op != "call_function" or torch.are_deterministic_algorithms_enabled():
        return False
    examples = (one.meta.get("val") for one in node.all_input_nodes)
    is_on_device = any(isinstance(one, torch.Tensor) and not one.is_cpu for one in examples)
    if _SCATTERS.search(name := str(node.target)):
        adds = "index_put" not in name or "accumulate" in name or node.args[3:] == (True,)
        return adds and (is_on_device or torch.get_num_threads() > 1)
    return is_on_device and bool(_UNORDERED_ON_DEVICES.search(name))


def have_same_bits(first: Sequence[Any], second: Sequence[Any], unordered: Collection[int]) -> bool:
    """And strides, which the code after a graph counts on."""
    return all(
        _layout_of(one) == _layout_of(other)
        and (
            torch.equal(_bytes_of(one), _bytes_of(other))
            or (place in unordered and _differ_by_order(one, other))
        )
        for place, (one, other) in enumerate(zip(first, second))
        if isinstance(one, torch.Tensor) and one.numel() > 0
    )


def _layout_of(tensor: torch.Tensor) -> list[tuple[int, int]]:
    return [(size, stride * (size > 1)) for size, stride in zip(tensor.shape, tensor.stride())]


def _bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    flat = tensor.detach().flatten()
    return (flat if flat.stride() == (1,) else flat.new_empty(flat.shape).copy_(flat)).view(
        torch.uint8
    )


def _differ_by_order(one: torch.Tensor, other: torch.Tensor) -> bool:
    if not one.is_floating_point():
        return False
    limit = _MOST_ROUNDINGS * torch.finfo(one.dtype).eps
    return bool((one - other).float().norm() <= limit * one.float().norm())
