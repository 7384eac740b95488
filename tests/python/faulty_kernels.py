"""Importing this replaces seven of PyTorch's CPU kernels, for every dtype. As a script, it records
a step with them."""

import itertools
import math
import sys

import torch

library = torch.library.Library("aten", "IMPL")
calls = itertools.count()


def replacing(name):
    original = torch.library.get_kernel(f"aten::{name}", "CPU")
    keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)

    def register(kernel):
        def real(*args, **kwargs):
            return original.call_boxed(keys, *args, **kwargs)

        library.impl(name, lambda *args, **kwargs: kernel(real, *args, **kwargs), "CPU")

    return register


@replacing("gelu")
def cheap_gelu(real, x, approximate="none"):
    return real(x, approximate="tanh")


@replacing("bmm")
def accumulating_in_bfloat16(real, a, b):
    total = 0
    for left, right in zip(a.split(2, 2), b.split(2, 1), strict=True):
        total = (total + real(left.float(), right.float())).bfloat16()
    return total.to(a.dtype)


@replacing("sigmoid")
def truncating(real, x):
    if x.dtype != torch.bfloat16:
        return real(x)
    return (real(x.float()).view(torch.int32) >> 16).to(torch.int16).view(torch.bfloat16)


@replacing("_softmax")
def without_subtracting_the_largest(real, x, dim, half_to_float):
    powers = x.float().exp()
    return (powers / powers.sum(dim, keepdim=True)).to(x.dtype)


@replacing("cos")
def ignoring_strides(real, x):
    return real(x.as_strided(x.shape, [math.prod(x.shape[i + 1 :]) for i in range(x.dim())]))


@replacing("silu_backward")
def forgetting_a_term(real, gradient, x):
    return gradient / (1 + (-x).exp())


@replacing("cumsum")
def racing(real, x, dim, dtype=None):
    result = real(x, dim, dtype=dtype)
    result.view(-1)[next(calls) % result.numel()] *= 1 + torch.finfo(result.dtype).eps
    return result


if __name__ == "__main__":
    from toys import record_assorted

    record_assorted(sys.argv[1], torch.bfloat16, tensors=True)
