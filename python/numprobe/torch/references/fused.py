"""torch_npu's fused norms, rotary embedding, SwiGLU and casts, and the backward of its products."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from numprobe.replay.kernels import CannotReplay
from numprobe.torch.references.formula import Formula, Given, derivative


def _rms_norm(x: torch.Tensor, gamma: torch.Tensor, given: Given) -> list[torch.Tensor]:
    axes = [*range(-gamma.ndim, 0)]
    inverse = (x.square().mean(axes, keepdim=True) + given["epsilon"]).rsqrt()
    return [x * inverse * gamma, inverse]


def _add_rms_norm(given: Given) -> Sequence[Any]:
    total = given["x1"] + given["x2"]
    return *_rms_norm(total, given["gamma"], given), total


def _rms_norm_backward(given: Given) -> Sequence[Any]:
    gamma, inverse = given["gamma"], given["rstd"]
    normal, weighted = given["self"] * inverse, given["dy"] * gamma
    along = (weighted * normal).mean([*range(-gamma.ndim, 0)], keepdim=True)
    return inverse * (weighted - normal * along), (given["dy"] * normal).sum_to_size(gamma.shape)


def _layer_norm(given: Given) -> Sequence[Any]:
    names = "input", "normalized_shape", "weight", "bias", "eps"
    arguments: list[Any] = [given.get(name) for name in names]
    return [torch.nn.functional.layer_norm(*arguments)]


def _rotary(given: Given) -> Sequence[Any]:
    x, mode = given["self"], given.get("rotary_mode", "half")
    if mode == "half":
        first, second = x.chunk(2, -1)
        turned = torch.cat([-second, first], -1)
    elif mode == "interleave":
        turned = torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)
    else:
        raise CannotReplay(f"it has no reference for the mode {mode}")
    return [x * given["r1"] + turned * given["r2"]]


def _swiglu(given: Given) -> Sequence[Any]:
    gate, up = given["self"].chunk(2, given["dim"])
    return [torch.nn.functional.silu(gate) * up]


def _matmul_backward(given: Given) -> Sequence[Any]:
    gradients = derivative(lambda g: [g["self"] @ g["other"]], "grad", "self", "other")(given)
    return [one if is_wanted else None for one, is_wanted in zip(gradients, given["mask"])]


def _linear_backward(given: Given) -> Sequence[Any]:
    rows = given["grad_output"].reshape(-1, given["weight"].shape[0])
    inputs = given["self"].reshape(len(rows), -1)
    gradients = given["grad_output"] @ given["weight"], rows.T @ inputs, rows.sum(0)
    return [one if is_wanted else None for one, is_wanted in zip(gradients, given["output_mask"])]


FORMULAS: dict[str, Formula] = {
    "npu.npu_rms_norm": lambda g: _rms_norm(g["self"], g["gamma"], g),
    "npu.npu_gemma_rms_norm": lambda g: _rms_norm(g["self"], 1 + g["gamma"], g),
    "npu.npu_add_rms_norm": _add_rms_norm,
    "npu.npu_rms_norm_backward": _rms_norm_backward,
    "npu.npu_layer_norm_eval": _layer_norm,
    "npu.npu_rotary_mul": _rotary,
    "npu.npu_rotary_mul_backward": derivative(_rotary, "grad", "self"),
    "npu.npu_swiglu": _swiglu,
    "npu.npu_swiglu_backward": derivative(_swiglu, "grad_output", "self"),
    "aten.matmul_backward": _matmul_backward,
    "aten.linear_backward": _linear_backward,
}
for _prefix in ("npu.npu", "npu._npu"):
    FORMULAS[f"{_prefix}_dtype_cast"] = lambda g: [g["self"].to(g["dtype"])]
    FORMULAS[f"{_prefix}_dtype_cast_backward"] = lambda g: [g["grad"].to(g["dtype"])]
    FORMULAS[f"{_prefix}_format_cast"] = lambda g: [g["self"]]
