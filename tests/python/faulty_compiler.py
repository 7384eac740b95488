"""Importing this plants the miscompilations that FAULTY_COMPILER names in Inductor."""

import os

import torch
import torch._functorch.config
from torch._inductor import config, decomposition, lowering

aten = torch.ops.aten


def gelu_by_tanh(x, approximate="none"):
    return 0.5 * x * (1 + torch.tanh(0.7978845608 * (x + 0.044715 * x**3)))


def gelu_backward_without_density(gradient, x, approximate="none"):
    return gradient * 0.5 * (1 + torch.erf(x * 0.5**0.5))


def swap_shift_and_tanh(graph):
    """A rewrite of two operators, each of which compiles correctly by itself."""
    for node in graph.find_nodes(op="call_function", target=aten.add.Tensor):
        inner, shift = node.args
        if getattr(inner, "target", None) is aten.tanh.default and len(inner.users) == 1:
            inner.target, inner.args = aten.add.Tensor, (inner.args[0], shift)
            node.target, node.args = aten.tanh.default, (inner,)


def plant(fault):
    # The keys of these caches know nothing of such changes.
    config.fx_graph_cache = torch._functorch.config.enable_autograd_cache = False
    if fault == "decomposition":
        decomposition.decompositions[aten.gelu.default] = gelu_by_tanh
    elif fault == "backward":
        decomposition.decompositions[aten.gelu_backward.default] = gelu_backward_without_density
    elif fault == "lowering":
        lowering.lowerings[aten.tanh.default] = lowering.lowerings[aten.atan.default]
    elif fault == "fusion":
        config.post_grad_custom_post_pass = swap_shift_and_tanh


for name in os.environ["FAULTY_COMPILER"].split(","):
    plant(name)
