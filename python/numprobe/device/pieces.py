"""Cuts a tensor into pieces that a device can sum, and into remainders that go to the host."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from numprobe import _native
from numprobe.adapter import Shard

LANES = 64
#: A device sums whole multiples of so many elements.
GROUP = _native.GROUP_BLOCKS * LANES


class Piece(NamedTuple):
    tensor: Any
    shard: Shard

    def runs(self) -> tuple[list[int], int]:
        """Where its stretches of consecutive indices begin in the whole, and their length."""
        shape, whole = [*self.tensor.shape], self.shard.whole_shape
        strides = [math.prod(whole[axis + 1 :]) for axis in range(len(whole))]
        outer = max((a for a in range(len(shape)) if shape[a] != whole[a]), default=0)
        steps = ([i * strides[axis] for i in range(shape[axis])] for axis in range(outer))
        origin = sum(a * b for a, b in zip(self.shard.offset, strides))
        return [origin + sum(one) for one in itertools.product(*steps)], math.prod(shape[outer:])


def pieces_of(tensor: Any, shard: Shard, most: int) -> Iterator[Piece]:
    """Views with at most ``most`` elements, which are whole groups where the shape allows it."""
    count = math.prod(tensor.shape)
    if count <= most:
        yield Piece(tensor, shard)
        return
    axis, size = next(one for one in enumerate(tensor.shape) if one[1] > 1)
    step, unit = max(1, most * size // count), GROUP // math.gcd(GROUP, count // size)
    step -= step % unit if step >= unit else 0
    for first in range(0, size, step):
        offset = [at + first * (a == axis) for a, at in enumerate(shard.offset)]
        part = tensor.narrow(axis, first, min(step, size - first))
        yield from pieces_of(part, shard._replace(offset=offset), most)


def whole(shape: Sequence[int]) -> Shard:
    return Shard(tuple(shape), [0] * len(shape), False)
