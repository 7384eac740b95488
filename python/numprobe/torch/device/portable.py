"""The summary from PyTorch's own operators, for any device. docs/format.md defines it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import torch

from numprobe import _native
from numprobe.adapter import TensorDescription
from numprobe.torch.device.rows import BUCKETS, Rows

_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_LOW_WORD = 0xFFFFFFFF
# The sketch is summed in runs of so many elements, as one long sum loses digits in float32.
_RUN = 4096


class OperatorSummarizer:
    """Takes a row for each piece of a tensor. It needs about 100 bytes for each element of one."""

    def __init__(self, device: torch.device, dtype: torch.dtype, piece: int = 1 << 20) -> None:
        self.dtype = dtype
        self._piece = piece
        self._word_keys = torch.tensor(_native.WORD_KEYS, device=device)

    def most_rows(self, tensor: torch.Tensor) -> int:
        return sum(1 for _ in self._pieces(_real(tensor), 0, [0] * (tensor.ndim + 1)))

    def write(
        self, tensor: torch.Tensor, description: TensorDescription, rows: Rows, first: int
    ) -> int:
        real, shard = _real(tensor), description.shard
        whole = [*shard.whole_shape, *real.shape[tensor.ndim :]] if shard else list(real.shape)
        strides = [math.prod(whole[dim + 1 :]) for dim in range(len(whole))]
        origin = sum(a * b for a, b in zip(shard.offset, strides, strict=False)) if shard else 0
        limit = _native.mask_limit(str(real.dtype).removeprefix("torch."))
        row = first
        for piece, start in self._pieces(real, origin, strides):
            keys = _position_keys(piece, start, strides)
            self._write_row(piece.reshape(-1), *keys, limit, rows.counts[row], rows.figures[row])
            row += 1
        return row - first

    def _pieces(
        self, tensor: torch.Tensor, start: int, strides: Sequence[int]
    ) -> Iterator[tuple[torch.Tensor, int]]:
        """Views of ``tensor``, each with the index of its first element in the whole."""
        if 0 < tensor.numel() <= self._piece:
            yield tensor, start
        elif tensor.numel() > 0:
            dim = next(dim for dim, size in enumerate(tensor.shape) if size > 1)
            step = max(1, self._piece * tensor.shape[dim] // tensor.numel())
            for number, part in enumerate(tensor.split(step, dim)):
                yield from self._pieces(part, start + number * step * strides[dim], strides)

    def _write_row(
        self,
        elements: torch.Tensor,
        lanes: torch.Tensor,
        signs: torch.Tensor,
        second: torch.Tensor,
        mask_limit: float,
        counts: torch.Tensor,
        figures: torch.Tensor,
    ) -> None:
        values, factors, keys = elements.to(self.dtype), second | 1, self._word_keys[lanes]
        bits = elements.view(_BITS[elements.itemsize]).long()
        if elements.itemsize == 8:
            keyed = (bits & _LOW_WORD) * self._word_keys[2 * lanes]
            keyed += _shifted(bits, 32) * self._word_keys[2 * lanes + 1]
        else:
            keyed = (bits & (256**elements.itemsize - 1)) * keys
        nans, high, low = values != values, values == math.inf, values <= mask_limit
        classes = nans.long() + 2 * high.long() + 3 * low.long()
        infinite, special = (values == -math.inf).sum(), classes != 0
        counts[0].fill_(len(values))
        tallies = [nans.sum(), high.sum(), infinite, low.sum() - infinite, (values == 0).sum()]
        hashes = [(keyed * factors).sum(), (classes * keys * factors).sum()]
        counts[1:].copy_(torch.stack(tallies + hashes))

        ordinary = values.masked_fill(special, 0)
        scale = ordinary.abs().max().clamp(min=torch.finfo(self.dtype).tiny)
        ordinary = ordinary / scale
        least = values.masked_fill(special, math.inf).min()
        most = values.masked_fill(special, -math.inf).max()
        norm = ordinary.square().sum().sqrt()
        figures[:5].copy_(torch.stack([least, most, scale, ordinary.sum(), norm]))
        runs = torch.arange(len(values), device=values.device) // _RUN
        buckets = runs * BUCKETS + (lanes ^ _shifted(second, 58))
        sums = ordinary.new_zeros(-(-len(values) // _RUN) * BUCKETS)
        sums.index_add_(0, buckets, torch.where((signs << lanes) < 0, -ordinary, ordinary))
        figures[5:].copy_(sums.view(-1, BUCKETS).sum(0))


def _real(tensor: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def _position_keys(
    piece: torch.Tensor, start: int, strides: Sequence[int]
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """For each element: its lane, and the two random numbers of its block."""
    count, device = piece.numel(), piece.device
    axes = list(zip(piece.shape, strides, strict=True))
    if sum((size - 1) * stride for size, stride in axes) == count - 1:
        signs = _mix(torch.arange(start // 64, (start + count + 63) // 64, device=device))
        both = torch.stack([signs, _mix(signs)])[:, :, None].expand(-1, -1, 64).reshape(2, -1)
        signs, second = both[:, start % 64 : start % 64 + count]
        return torch.arange(start, start + count, device=device) & 63, signs, second
    index = torch.full((), start, device=device)
    for size, stride in axes:
        index = index[..., None] + torch.arange(size, device=device) * stride
    signs = _mix(index.view(-1) >> 6)
    return index.view(-1) & 63, signs, _mix(signs)


def _mix(x: torch.Tensor) -> torch.Tensor:
    """A step of SplitMix64, in signed numbers that wrap."""
    x = x + (0x9E3779B97F4A7C15 - 2**64)
    x = (x ^ _shifted(x, 30)) * (0xBF58476D1CE4E5B9 - 2**64)
    x = (x ^ _shifted(x, 27)) * (0x94D049BB133111EB - 2**64)
    return x ^ _shifted(x, 31)


def _shifted(x: torch.Tensor, bits: int) -> torch.Tensor:
    """To the right, with zeros coming in."""
    return (x >> bits) & ((1 << (64 - bits)) - 1)
