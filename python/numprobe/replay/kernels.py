"""What a replay needs of a framework."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Optional, Protocol

from numprobe.adapter import TensorDescription

Tensor = Any


class HostTensor(NamedTuple):
    #: None for a result of which only the form is given.
    memory: bytearray | None
    dtype: str
    shape: Sequence[int]
    strides: Sequence[int]


class Call(NamedTuple):
    function: Callable[..., Any]
    #: An expression for the function, for a script.
    source: str
    args: list[Any]
    kwargs: dict[str, Any]
    #: The arguments that it changes: each one's name, and its position or keyword.
    written: Mapping[str, int | str] = {}
    #: Those of its results, if its backward is meant.
    gradients: Sequence[Tensor] = ()
    #: An expression for a context that it runs in, and what makes that context.
    context: tuple[str, Callable[[], contextlib.AbstractContextManager[Any]]] | None = None


class Function(NamedTuple):
    """One above the kernels, such as ``torch.nn.functional.linear``."""

    call: Callable[..., Any]
    #: An expression for it.
    source: str


#: Gives the function for a recorded name, and None for an operator. Raises ``CannotReplay``.
FindFunction = Callable[[str], Optional[Function]]


class CannotReplay(Exception):
    """Its message is the reason why a call is skipped."""


def obstacle_of(what: str, error: Exception) -> CannotReplay:
    if isinstance(error, CannotReplay):
        return error
    cause = next((line for line in str(error).splitlines() if line.strip(" -")), repr(error))
    return CannotReplay(f"{what} ({cause[:120]})")


class Kernels(Protocol):
    """What is ``wide`` is for the reference: on the CPU, in the widest dtype."""

    device: str
    #: The top of a script. It defines ``device``, the tensors ``t``, and the functions ``run(
    #: function, args, kwargs, written, gradients)`` and ``distance(result, expected)``.
    script_head: str

    def loading(self) -> contextlib.AbstractContextManager[None]:
        """Around the user's imports, which may replace kernels."""

    def round_kernels_to(self, matmul: float, convolution: float) -> None: ...
    def tensor(self, host: HostTensor, wide: bool) -> Tensor: ...
    def knows(self, name: str) -> bool: ...
    def is_custom(self, name: str) -> bool:
        """Whether the operator is a user's, so that the framework has no kernel to hold it to."""

    def is_tensor(self, value: object) -> bool: ...
    def setting(self, text: str, wide: bool) -> object: ...

    def bind(
        self,
        name: str,
        values: dict[str, Any],
        recorded: Mapping[str, HostTensor],
        wide: bool,
        reference: Callable[..., Any] | None,
    ) -> Call:
        """``values`` are by name, or for an API by position. ``reference`` is the user's."""

    def backward_of(self, call: Call, gradients: Sequence[Tensor]) -> Call:
        """``gradients`` are those of its results. It can be run, or written as a script."""

    def run(self, call: Call, wide: bool) -> dict[str, Tensor]:
        """The results under the labels that a trace has for them. It changes no argument."""

    def on_host(self, tensor: Tensor) -> tuple[object, TensorDescription]:
        """The description holds while the object lives."""

    def save(self, folder: Path, tensors: Sequence[Tensor]) -> None:
        """Where ``script_head`` finds them."""

    def save_one(self, stem: Path, tensor: Tensor) -> None: ...


def positional(values: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """An API's arguments."""
    count = max((int(key) + 1 for key in values if key.isdecimal()), default=0)
    keywords = {key: value for key, value in values.items() if not key.isdecimal()}
    return [values.get(str(position)) for position in range(count)], keywords
