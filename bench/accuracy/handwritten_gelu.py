"""GELU as a custom ``autograd.Function``, whose backward may be right or wrong."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from bench.accuracy.workload import Workload

_SLOPE = math.sqrt(2 / math.pi)
_CUBIC = 0.044715


def use_handwritten_gelu(workload: Workload, gain: float = 1.0) -> None:
    class HandwrittenGelu(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, value: Tensor) -> Tensor:
            context.save_for_backward(value)
            return functional.gelu(value, approximate="tanh")

        @staticmethod
        def backward(context: Any, gradient: Tensor) -> Tensor:
            value = context.saved_tensors[0].float()
            tanh = torch.tanh(_SLOPE * (value + _CUBIC * value**3))
            inner = _SLOPE * (1 + 3 * _CUBIC * value**2)
            derivative = 0.5 * gain * (1 + tanh + value * (1 - tanh**2) * inner)
            return (gradient * derivative).to(gradient.dtype)

    workload.module(workload.sites.activation).forward = HandwrittenGelu.apply
