"""What a summary on any device needs of a framework."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from numprobe.adapter import TensorDescription


class Transfer(Protocol):
    """Tensors on their way to the host."""

    def is_done(self) -> bool: ...
    def wait(self) -> Sequence[TensorDescription]:
        """For each group, its tensors end to end. ``storage`` keeps the address valid."""


class Arrays(Protocol):
    """The operators on one stream of a device that frameworks spell differently."""

    def table(self, memory: bytearray, dtype: str) -> Any:
        """A flat tensor of int32 or float32 with these bytes."""

    def concatenate(self, tensors: Sequence[Any], axis: int = 0) -> Any: ...

    def flat_copy(self, tensor: Any) -> Any:
        """In row-major order. The tensor itself stays as it is."""

    def statistics(self, rows: Any) -> Sequence[Any]:
        """Min and max of all; counts of non-zeros, to be added up; each row's sum and norm."""

    def signed_sums(self, blocks: Any, signs: Any, sign_bytes: Any, rows: Any, count: int) -> Any:
        """Adds each block, times the ``signs`` that its bytes pick, to one of ``count`` rows."""

    def byte_products(self, groups: Any, factors: Any) -> Any:
        """The sum in int64 over the groups of ``factors``, transposed, times their bytes."""

    def send(self, groups: Sequence[Sequence[Any]]) -> Transfer:
        """Each group has flat tensors of one dtype."""
