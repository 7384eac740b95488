"""What following a golden run needs of MindSpore."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import mindspore
import numpy

from numprobe._native import Replacement
from numprobe.following import Following, memory_of
from numprobe.mindspore import private
from numprobe.silence import Silence

#: The lowest finite numbers of the types whose range ends before that of float32.
_LOWEST = {mindspore.float16: -65504.0, mindspore.bfloat16: -3.3895313892515355e38}


def _golden_array(golden: Replacement, shape: Sequence[int]) -> Any:
    is_bfloat16 = golden.dtype == "bfloat16"  # NumPy has no such type.
    memory = numpy.frombuffer(memory_of(golden), "uint16" if is_bfloat16 else golden.dtype)  # type: ignore[call-overload]
    strides = [stride * memory.itemsize for stride in golden.strides]
    array = numpy.lib.stride_tricks.as_strided(memory, golden.shape, strides).reshape(shape)
    return (array.astype("uint32") << 16).view("float32") if is_bfloat16 else array


class MindSporeWriter:
    def __init__(self, silence: Silence) -> None:
        self._silence = silence

    def can_overwrite(self, tensor: Any) -> bool:
        strides = private.Tensor.stride(tensor)
        return all(stride or size <= 1 for size, stride in zip(tensor.shape, strides))

    def copy(self, tensor: Any) -> Any:
        """The CPU has no kernel for ``clone``."""
        with self._silence:
            if tensor.is_floating_point():
                return tensor * 1
            return mindspore.Tensor(tensor.asnumpy().copy())

    def overwrite(self, tensor: Any, golden: Replacement) -> None:
        array = _golden_array(golden, tensor.shape)
        if golden.factor != 1:
            array = array.astype("float32") * golden.factor
        if golden.has_masks and tensor.dtype in _LOWEST:
            array = numpy.where(numpy.isinf(array), array, array.clip(min=_LOWEST[tensor.dtype]))
        self._write(tensor, array)

    def follow_dropout(
        self, following: Following, given: Any, keep_prob: float, results: Any, in_node: bool
    ) -> None:
        """``results`` are those of the operator Dropout. A mask of packed bits finds no partner."""
        result, mask = results

        def put(golden: Replacement) -> None:
            kept = _golden_array(golden, mask.shape) != 0
            with self._silence:
                own, own_mask, inputs = (x.astype("float32").asnumpy() for x in (*results, given))
            # Where both keep an element, the kernel's own result stays to be judged.
            self._write(result, numpy.where(own_mask != 0, own, inputs / keep_prob) * kept)
            self._write(mask, kept)

        if 0 < keep_prob < 1:
            following.draw("ms.Dropout", mask, in_node, put)

    def _write(self, tensor: Any, array: Any) -> None:
        with self._silence, private.noting_gradients(False):
            source = mindspore.Tensor(numpy.array(array, order="C")).astype(tensor.dtype)
            private.untracked_alias(tensor).copy_(source)
