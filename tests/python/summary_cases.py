"""Tensors on which every way to take a summary must agree with the CPU's kernel."""

import math

import torch

from numprobe.adapter import Shard

DTYPES = [
    getattr(torch, name)
    for name in [
        "float64",
        "float32",
        "float16",
        "bfloat16",
        "float8_e4m3fn",
        "float8_e5m2",
        "int8",
        "int16",
        "int32",
        "int64",
        "uint8",
        "uint16",
        "uint32",
        "uint64",
        "bool",
        "complex32",
        "complex64",
        "complex128",
    ]
]


def cases_of(dtype):
    """Pairs of a tensor and a shard or None."""
    seeded = torch.Generator().manual_seed(DTYPES.index(dtype))
    noise = torch.randint(256, (37 * 129 * dtype.itemsize,), dtype=torch.uint8, generator=seeded)
    if dtype in (torch.float64, torch.complex128):
        noise &= 0xDF  # Or the norm would overflow.
    any_bits = (noise & 1 if dtype == torch.bool else noise).view(dtype).view(37, 129)
    normal = torch.randn(37, 129, generator=seeded) * 20
    usual = (normal if dtype.is_signed else normal.abs()).to(dtype)
    for tensor in (usual, any_bits):
        yield tensor, None
        yield tensor.t(), None
        yield tensor[3:, 1::2], None
        yield tensor[:1].expand(5, 129), None
        yield tensor, Shard((100, 129), (11, 0), False)
        yield tensor, Shard((40, 300), (2, 77), False)
    yield usual[0, 0], None
    yield usual[:0], None
    if dtype.is_floating_point and dtype.itemsize > 1:
        limits = torch.finfo(dtype)
        unusual = [math.nan, math.inf, -math.inf, limits.min, limits.max / 64, -0.0, limits.tiny]
        yield torch.tensor(unusual * 30, dtype=dtype), None
        yield torch.full((70,), math.nan, dtype=dtype), None
