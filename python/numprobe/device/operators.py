"""The summary from a framework's own operators, for any device. docs/format.md defines it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from numprobe import _native
from numprobe.adapter import TensorDescription

BUCKETS = 64
#: The columns of a row. src/kernels/device_row.h names them.
COUNTS, FIGURES = 8, 5 + BUCKETS
#: A piece needs about 100 bytes for each element.
PIECE = 1 << 20
_LOW_WORD = 0xFFFFFFFF
# The sketch is summed in runs of so many elements, as one long sum loses digits in float32.
_RUN = 4096


class Arrays(Protocol):
    """The operators on one device that frameworks spell differently. Integers are int64."""

    def integers(self, values: Sequence[int]) -> Any: ...
    def arange(self, start: int, end: int) -> Any: ...
    def stack(self, tensors: Sequence[Any]) -> Any: ...
    def concatenate(self, tensors: Sequence[Any], axis: int = 0) -> Any: ...
    def where(self, condition: Any, one: Any, other: Any) -> Any: ...
    def shift_left(self, x: Any, bits: Any) -> Any: ...
    def shift_right(self, x: Any, bits: int) -> Any: ...

    def real(self, tensor: Any) -> Any:
        """A complex tensor with a last axis for its parts; any other as it is."""

    def numbers(self, elements: Any) -> Any:
        """In the figures' type."""

    def scalar(self, number: float) -> Any:
        """As an operand that keeps the range of the figures' type."""

    def bits(self, elements: Any) -> Any:
        """Those past the elements' own may be anything."""

    def wrapping_sum(self, x: Any) -> Any: ...

    def sums_by(self, indices: Any, values: Any, count: int) -> Any:
        """For each index below ``count``, the sum of the values that have it."""


class OperatorSummary:
    def __init__(self, arrays: Arrays, piece: int = PIECE) -> None:
        self._arrays = arrays
        self._piece = piece
        self._word_keys = arrays.integers(_native.WORD_KEYS)

    def rows(self, tensor: Any, description: TensorDescription) -> Iterator[tuple[Any, Any]]:
        """The counts and the figures of each piece of the tensor."""
        if tensor.ndim != len(description.shape):
            tensor = tensor.reshape(tuple(description.shape))
        real, shard = self._arrays.real(tensor), description.shard
        whole = [*shard.whole_shape, *real.shape[tensor.ndim :]] if shard else list(real.shape)
        strides = [math.prod(whole[dim + 1 :]) for dim in range(len(whole))]
        origin = sum(a * b for a, b in zip(shard.offset, strides)) if shard else 0
        limit = self._arrays.scalar(_native.mask_limit(description.dtype))
        for piece, start in self._pieces(real, origin, strides):
            keys = self._position_keys(piece.shape, start, strides)
            yield self._row(piece.reshape(-1), *keys, limit)

    def _pieces(self, tensor: Any, start: int, strides: Sequence[int]) -> Iterator[tuple[Any, int]]:
        """Views of ``tensor``, each with the index of its first element in the whole."""
        count = math.prod(tensor.shape)
        if 0 < count <= self._piece:
            yield tensor, start
        elif count > 0:
            dim, size = next(axis for axis in enumerate(tensor.shape) if axis[1] > 1)
            step = max(1, self._piece * size // count)
            for first in range(0, size, step):
                part = tensor.narrow(dim, first, min(step, size - first))
                yield from self._pieces(part, start + first * strides[dim], strides)

    def _row(
        self, elements: Any, lanes: Any, signs: Any, second: Any, mask_limit: Any
    ) -> tuple[Any, Any]:
        arrays, count = self._arrays, elements.shape[0]
        values, factors, keys = arrays.numbers(elements), second | 1, self._word_keys[lanes]
        bits = arrays.bits(elements)
        if elements.itemsize == 8:
            keyed = (bits & _LOW_WORD) * self._word_keys[2 * lanes]
            keyed = keyed + self._shifted(bits, 32) * self._word_keys[2 * lanes + 1]
        else:
            keyed = (bits & (256**elements.itemsize - 1)) * keys
        nans, high, low = values != values, values == math.inf, values <= mask_limit
        classes = nans.long() + 2 * high.long() + 3 * low.long()
        infinite, special = (values == -math.inf).sum(), classes != 0
        tallies = [nans.sum(), high.sum(), infinite, low.sum() - infinite, (values == 0).sum()]
        hashes = [arrays.wrapping_sum(terms * factors) for terms in (keyed, classes * keys)]
        counts = arrays.stack([infinite * 0 + count, *tallies, *hashes])

        ordinary = values.masked_fill(special, 0.0)
        peak = ordinary.abs().max()
        scale = peak.masked_fill(peak == 0, 1.0)
        ordinary = ordinary / scale
        least = values.masked_fill(special, math.inf).min()
        most = values.masked_fill(special, -math.inf).max()
        statistics = [least, most, scale, ordinary.sum(), ordinary.square().sum().sqrt()]
        buckets = arrays.arange(0, count) // _RUN * BUCKETS + (lanes ^ self._shifted(second, 58))
        signed = arrays.where(arrays.shift_left(signs, lanes) < 0, -ordinary, ordinary)
        sums = arrays.sums_by(buckets, signed, -(-count // _RUN) * BUCKETS)
        sketch = sums.reshape(-1, BUCKETS).sum(0)
        return counts, arrays.concatenate([arrays.stack(statistics), sketch])

    def _position_keys(
        self, shape: Sequence[int], start: int, strides: Sequence[int]
    ) -> tuple[Any, Any, Any]:
        """For each element: its lane, and the two random numbers of its block."""
        arange, count = self._arrays.arange, math.prod(shape)
        axes = list(zip(shape, strides))
        if sum((size - 1) * stride for size, stride in axes) == count - 1:
            signs = self._mix(arange(start // 64, (start + count + 63) // 64))
            signs, second = (
                keys.reshape(-1, 1).tile((1, 64)).reshape(-1).narrow(0, start % 64, count)
                for keys in (signs, self._mix(signs))
            )
            return arange(start, start + count) & 63, signs, second
        index = arange(start, start + 1)
        for size, stride in axes:
            index = (index.reshape(-1, 1) + arange(0, size) * stride).reshape(-1)
        signs = self._mix(self._shifted(index, 6))
        return index & 63, signs, self._mix(signs)

    def _mix(self, x: Any) -> Any:
        """A step of SplitMix64, in signed numbers that wrap."""
        x = x + (0x9E3779B97F4A7C15 - 2**64)
        x = (x ^ self._shifted(x, 30)) * (0xBF58476D1CE4E5B9 - 2**64)
        x = (x ^ self._shifted(x, 27)) * (0x94D049BB133111EB - 2**64)
        return x ^ self._shifted(x, 31)

    def _shifted(self, x: Any, bits: int) -> Any:
        """To the right, with zeros coming in."""
        return self._arrays.shift_right(x, bits) & ((1 << (64 - bits)) - 1)
