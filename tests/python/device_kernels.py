"""CPU kernels under the names and schemas of CUDA's and torch_npu's operators.

They have the devices' extra results: padding, seeds that are never written, another statistic.
``WRONG_KERNEL`` names one whose first result is to be too large by half.
"""

import math
import os
import random

import torch
from torch.nn import functional

aten = torch.ops.aten
_aten, _npu = torch.library.Library("aten", "IMPL"), torch.library.Library("npu", "DEF")


def _kernel(schema):
    name = schema.partition("(")[0]

    def register(function):
        def run(*args, **kwargs):
            results = function(*args, **kwargs)
            if os.environ.get("WRONG_KERNEL") != name:
                return results
            return results * 1.5 if torch.is_tensor(results) else (results[0] * 1.5, *results[1:])

        if name != schema:
            _npu.define(schema)
        (_aten if name == schema else _npu).impl(name, run, "CPU")
        return function

    return register


def _garbage():
    return torch.tensor(random.SystemRandom().getrandbits(46))


_flash = aten._scaled_dot_product_flash_attention_for_cpu
_flash_backward = aten._scaled_dot_product_flash_attention_for_cpu_backward


@_kernel("_scaled_dot_product_efficient_attention")
def _(q, k, v, bias, wants_sums, p=0.0, causal=False, *, scale=None):
    out, sums = _flash(q, k, v, 0.0, causal, attn_mask=bias, scale=scale)
    padded = functional.pad(sums, (0, -sums.shape[-1] % 32), value=math.inf)
    return out, padded, _garbage(), _garbage()


@_kernel("_scaled_dot_product_efficient_attention_backward")
def _(dy, q, k, v, bias, out, sums, seed, offset, p, wanted, causal=False, *, scale=None):
    sums = sums[..., : q.shape[2]].contiguous()
    return *_flash_backward(dy, q, k, v, out, sums, 0.0, causal, attn_mask=bias, scale=scale), None


@_kernel("_scaled_dot_product_cudnn_attention")
def _(q, k, v, bias, wants_sums, p=0.0, causal=False, debug=False, *, scale=None):
    out, sums = _flash(q, k, v, 0.0, causal, scale=scale)
    return out, sums[..., None], None, None, q.shape[2], k.shape[2], _garbage(), _garbage(), None


@_kernel("_scaled_dot_product_cudnn_attention_backward")
def _(dy, q, k, v, out, sums, *rest, scale=None):
    return _flash_backward(dy, q, k, v, out, sums[..., 0], 0.0, rest[-1], scale=scale)


@_kernel("_scaled_dot_product_flash_attention")
def _(q, k, v, p=0.0, causal=False, debug=False, *, scale=None):
    out, sums = _flash(q, k, v, 0.0, causal, scale=scale)
    return out, sums, None, None, q.shape[2], k.shape[2], _garbage(), _garbage(), q.new_empty(0)


@_kernel("_scaled_dot_product_flash_attention_backward")
def _(dy, q, k, v, out, sums, *rest, scale=None):
    return _flash_backward(dy, q, k, v, out, sums, 0.0, rest[-3], scale=scale)


def _heads(x, heads):
    """From the layout BSH."""
    return x.float().unflatten(-1, (heads, -1)).transpose(1, 2)


def _logits(q, k, heads, mask, scale):
    logits = _heads(q, heads) @ _heads(k, heads).mT * scale
    return logits.masked_fill(mask[: q.shape[1], : q.shape[1]], -math.inf)


@_kernel(
    "npu_fusion_attention(Tensor query, Tensor key, Tensor value, int head_num, str input_layout,"
    " Tensor? atten_mask=None, float scale=1., float keep_prob=1., int sparse_mode=0)"
    " -> (Tensor, Tensor, Tensor, Tensor, int, int, int)"
)
def _(q, k, v, heads, layout, mask=None, scale=1.0, keep_prob=1.0, mode=0):
    logits = _logits(q, k, heads, mask, scale)
    out = (logits.softmax(-1) @ _heads(v, heads)).transpose(1, 2).flatten(2)
    largest = logits.amax(-1, keepdim=True)
    extras = largest.repeat(1, 1, 1, 8), largest.exp().repeat(1, 1, 1, 8), q.new_empty(0)
    return functional.dropout(out, 1 - keep_prob).to(q.dtype), *extras, int(_garbage()), 0, 0


@_kernel(
    "npu_fusion_attention_grad(Tensor query, Tensor key, Tensor value, Tensor dy, int head_num,"
    " str input_layout, *, Tensor? atten_mask=None, Tensor? softmax_max=None,"
    " Tensor? softmax_sum=None, Tensor? attention_in=None, float scale_value=1.,"
    " float keep_prob=1., int seed=0, int sparse_mode=0) -> (Tensor, Tensor, Tensor)"
)
def _(q, k, v, dy, heads, layout, *, atten_mask=None, scale_value=1.0, **_):
    weights = _logits(q, k, heads, atten_mask, scale_value).softmax(-1)
    query, key, value, gradient = (_heads(x, heads) for x in (q, k, v, dy))
    slopes = gradient @ value.mT
    slopes = weights * (slopes - (weights * slopes).sum(-1, keepdim=True)) * scale_value
    gradients = slopes @ key, slopes.mT @ query, weights.mT @ gradient
    return tuple(x.transpose(1, 2).flatten(2).to(q.dtype) for x in gradients)


@_kernel("npu_rms_norm(Tensor self, Tensor gamma, float epsilon=1e-06) -> (Tensor, Tensor)")
def _(x, gamma, epsilon=1e-6):
    inverse = 1 / (x.float().pow(2).mean(-1, keepdim=True) + epsilon).sqrt()
    return (x * inverse * gamma).to(x.dtype), inverse


@_kernel(
    "npu_rms_norm_backward(Tensor dy, Tensor self, Tensor gamma, Tensor rstd) -> (Tensor, Tensor)"
)
def _(dy, x, gamma, inverse):
    weighted, wide = dy.float() * gamma, x.float()
    dx = weighted * inverse - wide * inverse**3 * (weighted * wide).mean(-1, keepdim=True)
    return dx.to(x.dtype), (dy * wide * inverse).flatten(0, -2).sum(0)


@_kernel("npu_rotary_mul(Tensor self, Tensor r1, Tensor r2, str rotary_mode='half') -> Tensor")
def rotary(x, cosine, sine, mode="half"):
    half = x.shape[-1] // 2
    signs = torch.ones(2 * half).index_fill(0, torch.arange(half), -1)
    return (x.float() * cosine + x.roll(half, -1) * signs * sine).to(x.dtype)


@_kernel(
    "npu_rotary_mul_backward(Tensor grad, Tensor self, Tensor r1, Tensor r2,"
    " str rotary_mode='half') -> (Tensor, Tensor, Tensor)"
)
def _(dy, x, cosine, sine, mode="half"):
    unwritten = torch.full_like(sine, math.nan)
    return rotary(dy, cosine, -sine.roll(x.shape[-1] // 2, -1)), unwritten, unwritten.clone()


@_kernel("npu_swiglu(Tensor self, int dim=-1) -> Tensor")
def _(x, dim=-1):
    gate, up = x.float().chunk(2, dim)
    return (gate * gate.sigmoid() * up).to(x.dtype)


@_kernel("npu_swiglu_backward(Tensor grad_output, Tensor self, int dim=-1) -> Tensor")
def _(dy, x, dim=-1):
    gate, up = x.float().chunk(2, dim)
    slopes = aten.silu_backward(dy * up, gate), dy * functional.silu(gate)
    return torch.cat(slopes, dim).to(x.dtype)


@_kernel("_npu_dtype_cast(Tensor self, ScalarType dtype) -> Tensor")
def _(x, dtype):
    return x.to(dtype, copy=True)


@_kernel("matmul_backward")
def _(dy, a, b, wanted):
    return dy @ b.mT, a.flatten(0, -2).T @ dy.flatten(0, -2)
