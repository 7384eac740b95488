"""MindSpore's spelling of the operators that a summary needs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import mindspore
from mindspore import ops

_BITS = {1: mindspore.uint8, 2: mindspore.int16, 4: mindspore.int32, 8: mindspore.int64}
_LOW_WORD = 0xFFFFFFFF


class MindSporeArrays:
    def __init__(self, dtype: Any) -> None:
        self._dtype = dtype

    def integers(self, values: Sequence[int]) -> Any:
        return mindspore.Tensor(values, mindspore.int64)

    def arange(self, start: int, end: int) -> Any:
        return ops.arange(0, end - start, dtype=mindspore.int64) + start

    def stack(self, tensors: Sequence[Any]) -> Any:
        return ops.stack(list(tensors))

    def concatenate(self, tensors: Sequence[Any], axis: int = 0) -> Any:
        return ops.cat(list(tensors), axis)

    def where(self, condition: Any, one: Any, other: Any) -> Any:
        return ops.where(condition, one, other)

    def shift_left(self, x: Any, bits: Any) -> Any:
        return ops.bitwise_left_shift(x, bits)

    def shift_right(self, x: Any, bits: int) -> Any:
        return ops.bitwise_right_shift(x, bits)

    def real(self, tensor: Any) -> Any:
        return tensor  # Complex ones are read on the host.

    def numbers(self, elements: Any) -> Any:
        return elements.astype(self._dtype)

    def scalar(self, number: float) -> Any:
        return mindspore.Tensor(number, self._dtype)

    def bits(self, elements: Any) -> Any:
        return elements.contiguous().view(_BITS[elements.itemsize]).long()

    def wrapping_sum(self, x: Any) -> Any:
        # It sums int64 as float64, which is exact for the halves of a piece.
        high, low = self.shift_right(x, 32) & _LOW_WORD, x & _LOW_WORD
        return high.sum() * 2**32 + low.sum()

    def sums_by(self, indices: Any, values: Any, count: int) -> Any:
        return ops.unsorted_segment_sum(values, indices, count)
