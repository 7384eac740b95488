"""free_benchmark's backward stage on MindSpore, whose backward kernels cannot be run twice."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import mindspore
import numpy

from numprobe._native import Ticket
from numprobe.perturbation import Perturber


def perturb_gradients(
    perturber: Perturber,
    ticket: Ticket,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> None:
    """Differentiate one call of an API again, on its own inputs and on changed ones."""
    places = tuple(i for i, one in enumerate(args) if _is_inexact(one))

    def weighted(*given: Any) -> Any:
        result = function(*given, **kwargs)
        result = result[0] if isinstance(result, (tuple, list)) else result
        # Equal weights would give a softmax or a norm no gradient.
        weights = numpy.random.default_rng(0).standard_normal(result.shape, "float32")
        return (result * mindspore.Tensor(weights).astype(result.dtype)).sum()

    def gradients(arguments: dict[int, Any]) -> Any:
        return mindspore.grad(weighted, places)(*arguments.values())

    if places:
        perturber.run(ticket, gradients, dict(enumerate(args)), [], False)


def _is_inexact(value: object) -> bool:
    return isinstance(value, mindspore.Tensor) and bool(value.is_floating_point())
