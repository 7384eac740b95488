"""A reference for fused attention, whose kernels exist only on their own device."""

from __future__ import annotations

import re
from typing import Any

import torch

from numprobe.replay.kernels import Call
from numprobe.torch import private
from numprobe.torch.tensors import map_tensors

_FUSED = re.compile(r"aten\._scaled_dot_product_\w+_attention(_for_cpu)?(?P<backward>_backward)?")


def as_replayed(name: str, call: Call, wide: bool) -> Call:
    """Attention runs without dropout, and its backward on the results that its inputs give."""
    if name == "Functional.scaled_dot_product_attention":
        return call._replace(
            args=[0.0 if i == 4 else a for i, a in enumerate(call.args)],
            kwargs=call.kwargs | ({"dropout_p": 0.0} if "dropout_p" in call.kwargs else {}),
        )
    match, signature = _FUSED.fullmatch(name), private.signature_of(call.function)
    if match is None or signature is None:
        return call
    names = [parameter.name for parameter in signature.parameters if not parameter.is_keyword_only]
    given: dict[str, Any] = dict(zip(names, call.args)) | {"dropout_p": 0.0}
    if wide:
        formula = _backward if match["backward"] else _forward
        return call._replace(function=lambda *_, **__: formula(given | call.kwargs))
    if match["backward"]:
        exact = _forward(map_tensors(lambda x: x.cpu().double(), given | call.kwargs))
        for key, value in zip(("out", "logsumexp"), exact):
            given[key] = torch.empty_like(given[key]).zero_()
            # The sums may be padded.
            given[key][tuple(map(slice, value.shape))] = value
    return call._replace(args=[given[key] for key in names])


def _forward(given: dict[str, Any]) -> tuple[torch.Tensor, torch.Tensor]:
    query, key, value = given["query"], given["key"], given["value"]
    if query.dim() > 2 and key.shape[-3] not in (1, query.shape[-3]):
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scale = given.get("scale")
    logits = query @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    if (mask := given.get("attn_mask", given.get("attn_bias"))) is not None:
        logits = logits + mask
    if given.get("is_causal"):
        logits = logits.masked_fill(torch.ones(logits.shape[-2:]).triu(1) > 0, -torch.inf)
    # A row that attends to nothing gives zeros.
    is_blind = (logits == -torch.inf).all(-1, keepdim=True)
    logits = logits.masked_fill(is_blind, 0)
    sums = logits.logsumexp(-1, keepdim=True)
    weights = logits.softmax(-1).masked_fill(is_blind, 0)
    return weights @ value, sums.masked_fill(is_blind, 0).squeeze(-1)


def _backward(given: dict[str, Any]) -> tuple[torch.Tensor, ...]:
    inputs = {key: given[key].detach().requires_grad_() for key in ("query", "key", "value")}
    gradient = given["grad_out"] if "grad_out" in given else given["grad_out_"]
    with torch.enable_grad():
        return torch.autograd.grad(_forward(given | inputs)[0], [*inputs.values()], gradient)
