"""msprobe's dump has a primitive's inputs and results, and not what it was constructed with."""

from __future__ import annotations

import inspect
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy

from numprobe.mindspore.host import array_of
from numprobe.replay.kernels import CannotReplay, HostTensor

#: A few roundings. Another epsilon moves a result little, and is not the kernel's error.
_SAME_RESULT = {"float16": 2e-3, "bfloat16": 2e-2}
_SAME_IN_FLOAT32 = 1e-6
_MOST_CANDIDATES = 256
_STRIDES = (1, 2, 3, 4)


def guess_settings(
    kind: type, args: Sequence[Any], recorded: HostTensor, elements: Any | None
) -> dict[str, Any]:
    """Settings that give the recorded result: its shape, and its ``elements`` if they were kept."""
    fitting: list[tuple[float, dict[str, Any]]] = []
    for settings in _candidates_for(kind, args):
        try:
            result = kind(**settings)(*args)
            result = array_of(result[0] if isinstance(result, tuple) else result)
        except Exception:  # MindSpore has many for settings that do not fit the inputs.
            continue
        if result.shape != tuple(recorded.shape):
            continue
        if elements is None:
            return settings
        pair = numpy.nan_to_num(numpy.array([result, elements], numpy.float64))
        scale = max(float(numpy.linalg.norm(pair[1])), 1e-300)
        fitting.append((float(numpy.linalg.norm(pair[0] - pair[1])) / scale, settings))
    distance, settings = min(fitting, key=lambda one: one[0], default=(math.inf, {}))
    if distance > _SAME_RESULT.get(recorded.dtype, _SAME_IN_FLOAT32):
        raise CannotReplay("the dump lacks its attributes, and none of the usual give its result")
    return settings


def _candidates_for(kind: type, args: Sequence[Any]) -> Iterator[dict[str, Any]]:
    """Settings that the primitive may have had, its defaults first."""
    name, shapes = kind.__name__, [getattr(one, "shape", ()) for one in args]
    if name == "Conv2D":
        return _convolutions(*shapes[:2])
    if name in ("AvgPool", "MaxPool"):
        windows = itertools.product(("valid", "same"), range(1, 8), range(1, 8))
        return ({"pad_mode": mode, "kernel_size": k, "strides": s} for mode, k, s in windows)
    first = args[0][0] if args and isinstance(args[0], tuple) and args[0] else args[0]
    axes = range(getattr(first, "ndim", 0))
    choices: dict[str, Sequence[object]] = {}
    for key, parameter in inspect.signature(kind).parameters.items():
        if isinstance(parameter.default, bool):
            choices[key] = (parameter.default, not parameter.default)
        elif key.endswith("axis") and isinstance(parameter.default, int):
            choices[key] = (parameter.default, *axes)
        elif key == "epsilon":
            choices[key] = (parameter.default, 1e-5, 1e-6, 1e-7, 1e-12)
    products = itertools.islice(itertools.product(*choices.values()), _MOST_CANDIDATES)
    return (dict(zip(choices, values)) for values in products)


def _convolutions(image: Sequence[int], weight: Sequence[int]) -> Iterator[dict[str, Any]]:
    fixed = {"out_channel": weight[0], "kernel_size": weight[2:], "group": image[1] // weight[1]}
    paddings = [("valid", 0), ("same", 0), *(("pad", size) for size in range(1, max(weight[2:])))]
    for stride, (mode, size) in itertools.product({*_STRIDES, weight[2]}, paddings):
        yield {
            **fixed,
            "stride": (stride,) * 2,
            "dilation": (1, 1),
            "pad_mode": mode,
            "pad": (size,) * 4,
        }
