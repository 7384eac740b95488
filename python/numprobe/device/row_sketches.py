"""The sketches of a tensor's rows from a framework's own operators. docs/format.md defines them."""

from __future__ import annotations

import array
import math
from typing import Any

from numprobe import _native
from numprobe.device.arrays import Arrays


class OperatorRowSketches:
    def __init__(self, arrays: Arrays, piece: int = 1 << 24) -> None:
        self._arrays = arrays
        self._piece = piece
        self._signs: dict[int, Any] = {}

    def of(self, tensor: Any, dtype: str, width: int, buckets: int) -> Any:
        """A float32 matrix with each row's norm and then its buckets."""
        if width not in self._signs:
            signs = bytearray(array.array("f", _native.row_signs(width)))
            self._signs[width] = self._arrays.table(signs, "float32")
        rows, step = tensor.reshape(-1, width), max(1, self._piece // width)
        limit = max(_native.mask_limit(dtype), -3e38)
        pieces = [
            self._sketch(rows[first : first + step].float(), limit, buckets)
            for first in range(0, rows.shape[0], step)
        ]
        return self._arrays.concatenate(pieces)

    def _sketch(self, values: Any, mask_limit: float, buckets: int) -> Any:
        # No matrix product, which a device may compute in lower precision.
        count, width = values.shape
        is_broken = (values != values) | (values == math.inf)
        ordinary = values.masked_fill(is_broken | (values <= mask_limit), 0.0)
        norms = ordinary.square().sum(1).sqrt().masked_fill(is_broken.any(1), math.nan)
        signed = ordinary * self._signs[width]
        if width % buckets:
            zeros = signed.new_zeros((count, -width % buckets))
            signed = self._arrays.concatenate([signed, zeros], 1)
        sums = signed.reshape(count, -1, buckets).sum(1)
        return self._arrays.concatenate([norms.reshape(count, 1), sums], 1)
