"""What the references share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

#: An operator's arguments by name. Those that were None are left out.
Given = dict[str, Any]
#: Gives the operator's results in their order, with None for those that are not judged.
Formula = Callable[[Given], Sequence[Any]]


def derivative(forward: Formula, gradient: str, *inputs: str) -> Formula:
    """The gradients of ``inputs``, from the argument ``gradient`` of the first result."""

    def backward(given: Given) -> Sequence[Any]:
        leaves = {name: given[name].detach().requires_grad_() for name in inputs}
        with torch.enable_grad():
            result = forward(given | leaves)[0]
            return torch.autograd.grad(result, [*leaves.values()], given[gradient])

    return backward
