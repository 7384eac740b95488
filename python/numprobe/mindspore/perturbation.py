"""What perturbing needs of MindSpore. It runs inside the dispatch mode."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import mindspore
import numpy

from numprobe import _native
from numprobe._native import Ticket
from numprobe.adapter import TensorDescription
from numprobe.mindspore import private
from numprobe.mindspore.host import describe_on_host
from numprobe.perturbation import Perturber
from numprobe.silence import Silence

_NARROW = (mindspore.float16, mindspore.bfloat16)


class Perturbable:
    """Stands for one call of an operator. ``operation`` takes its arguments."""

    def __init__(
        self,
        perturber: Perturber,
        silence: Silence,
        operation: Callable[[Sequence[Any]], Any],
        args: Sequence[Any],
        written: Sequence[int],
    ) -> None:
        self._perturber = perturber
        self._silence = silence
        self._operation = operation
        self._args = args
        self._written = written

    def __call__(self, *shown: Any) -> Any:
        return self._operation(self._args)

    def perturbed(self, ticket: Ticket, shown: object, kwargs: object) -> Any:
        arguments = dict(enumerate(self._args))

        def operation(given: dict[int, Any]) -> Any:
            if given is not arguments:
                return self._operation([*given.values()])
            with private.noting_gradients(was_noting):
                return self._operation(self._args)

        was_noting = private.notes_gradients()
        with self._silence, private.noting_gradients(False):
            draws = bool(ticket.flags & _native.RANDOM)
            return self._perturber.run(ticket, operation, arguments, self._written, draws)


class MindSporeTensors:
    def is_inexact(self, value: Any) -> bool:
        return isinstance(value, private.Tensor) and value.dtype in (
            *_NARROW,
            mindspore.float32,
            mindspore.float64,
        )

    def copy(self, value: Any) -> Any:
        if not isinstance(value, private.Tensor):
            return value
        return _like(mindspore.Tensor(value.asnumpy().copy()), value)

    def widened(self, value: Any) -> Any:
        """Many operators lack float64, and when one raises MindSpore drops its backward graph."""
        if not self.is_inexact(value) or value.dtype not in _NARROW:
            return value
        return _like(value.astype(mindspore.float32), value)

    def on_cpu(self, value: Any) -> Any:
        if not isinstance(value, private.Tensor):
            return value
        wide = value.astype(mindspore.float32) if value.dtype in _NARROW else value
        return _like(wide if wide.device == "CPU" else wide.move_to("CPU"), value)

    def changed(self, tensor: Any, change: Callable[[TensorDescription], None]) -> Any:
        array = numpy.array(tensor.asnumpy(), order="C")
        change(describe_on_host(tensor)[1]._replace(address=array.ctypes.data))
        return _like(mindspore.Tensor(array), tensor)

    def on_host(self, tensor: Any) -> tuple[object, TensorDescription]:
        return describe_on_host(tensor)

    def assign(self, tensor: Any, source: Any) -> None:
        if tensor.shape == source.shape:
            tensor.copy_(source.astype(tensor.dtype))


def _like(tensor: Any, original: Any) -> Any:
    """Older operators write only into a parameter."""
    is_lost = isinstance(original, mindspore.Parameter) and not isinstance(
        tensor, mindspore.Parameter
    )
    return mindspore.Parameter(tensor, requires_grad=False) if is_lost else tensor
