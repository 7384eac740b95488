"""Fused attention. It is replayed without dropout, and its backward on what its inputs give."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from numprobe.replay.kernels import CannotReplay
from numprobe.torch.references.formula import Formula, Given, derivative
from numprobe.torch.tensors import map_tensors

_INPUTS = "query", "key", "value"
#: The side of the triangle that Ascend takes in place of a mask, in the sparse modes 2 to 4.
_COMPRESSED_MASK = 2048


def _attend(
    inputs: Sequence[torch.Tensor], scale: float | None, bias: Any, is_hidden: Any
) -> tuple[torch.Tensor, torch.Tensor]:
    """The result, and each row's logarithm of its sum. A row that sees nothing gives zeros."""
    query, key, value = inputs
    if query.dim() > 2 and key.shape[-3] not in (1, query.shape[-3]):
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    logits = query @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    logits = logits if bias is None else logits + bias
    logits = logits if is_hidden is None else logits.masked_fill(is_hidden, -torch.inf)
    is_blind = (logits == -torch.inf).all(-1, keepdim=True)
    logits = logits.masked_fill(is_blind, 0)
    sums = logits.logsumexp(-1, keepdim=True).masked_fill(is_blind, 0)
    return logits.softmax(-1).masked_fill(is_blind, 0) @ value, sums.squeeze(-1)


def _outside_band(
    inputs: Sequence[torch.Tensor], from_end: bool, before: int = 1 << 31, after: int = 0
) -> torch.Tensor:
    """With ``from_end``, the last query lies on the last key, and else the first on the first."""
    queries, keys = (tensor.shape[-2] for tensor in inputs[:2])
    ahead = torch.arange(keys) - torch.arange(queries)[:, None] - from_end * (keys - queries)
    return (ahead > after) | (ahead < -before)


def _aten_forward(from_end: bool, given: Given) -> tuple[torch.Tensor, torch.Tensor]:
    inputs = [given[name] for name in _INPUTS]
    is_hidden = _outside_band(inputs, from_end) if given.get("is_causal") else None
    bias = given.get("attn_mask", given.get("attn_bias"))
    return _attend(inputs, given.get("scale"), bias, is_hidden)


def _without_dropout(given: Given) -> Given:
    return given | {"dropout_p": 0.0}


def _with_aten_results(from_end: bool, given: Given) -> Given:
    exact = _aten_forward(from_end, map_tensors(lambda x: x.cpu().double(), given))
    saved = {name: torch.zeros_like(given[name]) for name in ("out", "logsumexp")}
    for tensor, value in zip(saved.values(), exact):
        # The sums may be padded, or have a last axis of one.
        value = value[(..., *[None] * (tensor.ndim - value.ndim))]
        tensor[tuple(map(slice, value.shape))] = value
    return _without_dropout(given) | saved


def _npu_forward(given: Given) -> Sequence[Any]:
    layout, mode = given["input_layout"].upper(), given.get("sparse_mode", 0)
    if mode > 4 or "padding_mask" in given or (layout == "TND" and "pse" in given):
        raise CannotReplay("it has no reference for these options")
    if layout == "TND":
        ends = given["actual_seq_qlen"], *[given["actual_seq_kvlen"]] * 2
        parts = zip(*(given[name].tensor_split(end[:-1]) for name, end in zip(_INPUTS, ends)))
        results = (_npu_attend([x.transpose(0, 1) for x in part], given) for part in parts)
        return [torch.cat(tuple(results), 1).transpose(0, 1)]
    width = given["query"].shape[-1] // given["head_num"]
    axes = layout.replace("H", "ND")
    split = (given[n].unflatten(-1, (-1, width)) if "H" in layout else given[n] for n in _INPUTS)
    result = _npu_attend([torch.einsum(f"{axes}->BNSD", x) for x in split], given)
    result = torch.einsum(f"BNSD->{axes}", result)
    return [result.flatten(-2) if "H" in layout else result]


def _npu_attend(inputs: Sequence[torch.Tensor], given: Given) -> torch.Tensor:
    mode, is_hidden = given.get("sparse_mode", 0), given.get("atten_mask")
    band = given.get("pre_tockens", 1 << 31), given.get("next_tockens", 1 << 31)
    if is_hidden is not None:  # Without a mask, the mode is ignored.
        is_hidden = is_hidden[..., : inputs[0].shape[-2], : inputs[1].shape[-2]].bool()
        if mode >= 2:
            is_hidden = _outside_band(inputs, mode > 2, *band[: 2 * (mode == 4)])
        elif mode == 0:
            is_hidden = is_hidden | _outside_band(inputs, False, *band)
        if is_hidden.all(-1).any():
            raise CannotReplay("a row attends to nothing, and has no right result")
    scale = given.get("scale", given.get("scale_value", 1.0))
    return _attend(inputs, scale, given["pse"] * scale if "pse" in given else None, is_hidden)[0]


def _for_npu(given: Given) -> Given:
    """A mask that was synthesised is made to fit the mode."""
    given = given | ({"keep_prob": 1.0} if "keep_prob" in given else {})
    mask, mode = given.get("atten_mask"), given.get("sparse_mode", 0)
    if mask is not None and 2 <= mode <= 4 and mask.shape[-1] == _COMPRESSED_MASK:
        return given | {"atten_mask": torch.ones_like(mask).triu(1)}
    if mask is not None and mode == 0:
        band = given.get("pre_tockens", 1 << 31), given.get("next_tockens", 1 << 31)
        outside = _outside_band([mask, mask.mT], False, *band).to(mask.device)
        return given | {"atten_mask": mask.masked_fill(outside, 1)}
    return given


def _with_npu_results(given: Given) -> Given:
    """Its own forward pass gives them, as their layout differs from chip to chip."""
    given = _for_npu(given)
    if given["query"].dtype == torch.float64:
        return given
    forward = torch.ops.npu.npu_fusion_attention
    names = {argument.name for argument in forward.default._schema.arguments}
    shared = {name: value for name, value in given.items() if name in names}
    results = forward(**shared, scale=given["scale_value"])
    return given | dict(zip(("attention_in", "softmax_max", "softmax_sum"), results))


FORMULAS: dict[str, Formula] = {
    "npu.npu_fusion_attention": _npu_forward,
    "npu.npu_fusion_attention_grad": derivative(_npu_forward, "dy", *_INPUTS),
}
PREPARATIONS: dict[str, Callable[[Given], Given]] = {
    "npu.npu_fusion_attention": _for_npu,
    "npu.npu_fusion_attention_grad": _with_npu_results,
    "Functional.scaled_dot_product_attention": lambda given: {
        name: 0.0 if name in ("4", "dropout_p") else value for name, value in given.items()
    },
}
for _kernel, _gradient in (
    ("flash_attention", "grad_out"),
    ("flash_attention_for_cpu", "grad_out"),
    ("efficient_attention", "grad_out_"),
    ("cudnn_attention", "grad_out"),
    ("fused_attention_overrideable", "grad_out"),
):
    _name, _from_end = f"aten._scaled_dot_product_{_kernel}", _kernel == "flash_attention"
    FORMULAS[_name] = functools.partial(_aten_forward, _from_end)
    FORMULAS[f"{_name}_backward"] = derivative(FORMULAS[_name], _gradient, *_INPUTS)
    PREPARATIONS[_name] = _without_dropout
    PREPARATIONS[f"{_name}_backward"] = functools.partial(_with_aten_results, _from_end)
