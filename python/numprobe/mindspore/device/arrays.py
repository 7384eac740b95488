"""MindSpore's spelling of the operators that a summary needs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import mindspore
import numpy
from mindspore import mint, ops

from numprobe.adapter import TensorDescription
from numprobe.mindspore.host import describe_on_host


class MindSporeArrays:
    def table(self, memory: bytearray, dtype: str) -> Any:
        return mindspore.Tensor(numpy.frombuffer(memory, dtype))

    def concatenate(self, tensors: Sequence[Any], axis: int = 0) -> Any:
        return ops.cat(list(tensors), axis)

    def flat_copy(self, tensor: Any) -> Any:
        return ops.cat([alias_of(tensor).reshape(-1)])  # `copy` would take three kernels.

    def statistics(self, rows: Any) -> Sequence[Any]:
        rows = rows.float()
        nonzeros, norms = (ops.LpNorm(1, order)(rows) for order in (0, 2))
        return *ops.aminmax(rows.reshape(-1)), nonzeros, rows.sum(1), norms

    def signed_sums(self, blocks: Any, signs: Any, sign_bytes: Any, rows: Any, count: int) -> Any:
        signed = ops.gather(signs, sign_bytes, 0).reshape(blocks.shape) * blocks
        return ops.unsorted_segment_sum(signed, rows, count)

    def byte_products(self, groups: Any, factors: Any) -> Any:
        elements = groups.contiguous().view(mindspore.uint8).float()
        products = ops.BatchMatMul(transpose_a=True)(factors, elements)
        return mint.sum(products, 0, dtype=mindspore.int64)

    def send(self, groups: Sequence[Sequence[Any]]) -> BlockingTransfer:
        return BlockingTransfer(
            [ops.cat([one for one in group if one.size] or group[:1]) for group in groups]
        )


class BlockingTransfer:
    """MindSpore has no copy to the host that does not wait, so it is put off as long as may be."""

    def __init__(self, tensors: list[Any]) -> None:
        self._tensors = tensors

    def is_done(self) -> bool:
        return False

    def wait(self) -> Sequence[TensorDescription]:
        hosts = map(describe_on_host, self._tensors)
        return [description._replace(storage=array) for array, description in hosts]


def alias_of(tensor: Any) -> Any:
    """A kernel moves a view that it needs contiguous, which must not happen to the user's."""
    return ops.broadcast_to(tensor, (1, *tensor.shape)).squeeze(0)
