"""References in float64 for the operators that MindSpore has only in narrower types."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from mindspore import ops


def _convolution(settings: dict[str, Any], x: Any, weight: Any) -> Any:
    batch, groups, (filters, channels, *window) = x.shape[0], settings["group"], weight.shape
    strides, dilations = settings["stride"][-2:], settings["dilation"][-2:]
    sizes = []
    for axis, (stride, dilation, taps) in enumerate(zip(strides, dilations, window)):
        size, reach = x.shape[2 + axis], (taps - 1) * dilation + 1
        before, after = settings["pad"][2 * axis : 2 * axis + 2]
        if settings["pad_mode"].lower() == "same":
            missing = max((size - 1) // stride * stride + reach - size, 0)
            before, after = missing // 2, missing - missing // 2
        x = _padded(x, 2 + axis, before, after)
        sizes.append((size + before + after - reach) // stride + 1)
    total = 0
    for tap in itertools.product(*map(range, window)):
        steps = zip(tap, dilations, sizes, strides)
        rows, columns = (slice(i * d, i * d + (n - 1) * s + 1, s) for i, d, n, s in steps)
        patch = x[:, :, rows, columns].reshape(batch, groups, 1, channels, -1)
        factors = weight[:, :, tap[0], tap[1]].reshape(1, groups, -1, channels, 1)
        total = total + (patch * factors).sum(3)
    return ops.reshape(total, (batch, filters, *sizes))


def _padded(x: Any, axis: int, before: int, after: int) -> Any:
    def zeros(count: int) -> list[Any]:
        shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
        return [ops.zeros(shape, x.dtype)] if count else []

    return ops.cat([*zeros(before), x, *zeros(after)], axis)


def _batch_norm(settings: dict[str, Any], x: Any, *others: Any) -> Any:
    scale, shift, mean, variance = (one.reshape(-1, *[1] * (x.ndim - 2)) for one in others[:4])
    if settings["is_training"]:
        axes = (0, *range(2, x.ndim))
        mean = x.mean(axes, True)
        variance = ((x - mean) * (x - mean)).mean(axes, True)
    return (x - mean) / (variance + settings["epsilon"]).sqrt() * scale + shift


#: Each takes the primitive's settings, and then its arguments.
FORMULAS: dict[str, Callable[..., Any]] = {"Conv2D": _convolution, "BatchNorm": _batch_norm}
