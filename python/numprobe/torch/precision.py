"""The precision that a device chooses for kernels whose tensors do not show it."""

from __future__ import annotations

import sys
from typing import Any

import torch

from numprobe.torch.versions import VERSION

_backends: Any = torch.backends


def is_in_use(device_type: str) -> bool:
    """Asking more of a device that the program has not used would wake it."""
    module = getattr(torch, device_type, None)
    return module is not None and bool(module.is_initialized())


def precisions() -> dict[str, str]:
    """What float32 inputs are rounded to inside kernels, and how 16-bit products are summed."""
    if is_in_use("npu"):
        npu = torch.npu  # type: ignore[attr-defined]
        matmul, convolution = ("hf32" if k.allow_hf32 else "none" for k in (npu.matmul, npu.conv))
        return _facts(matmul, convolution, matmul)
    if is_in_use("cuda"):
        sums = _backends.cuda.matmul
        is_reduced = (
            sums.allow_fp16_reduced_precision_reduction
            or sums.allow_bf16_reduced_precision_reduction
        )
        return _facts(*_on_cuda()) | {"split sums": "narrow" if is_reduced else "float32"}
    if VERSION >= (2, 9):
        return _facts(
            *(getattr(_backends.mkldnn, k).fp32_precision for k in ("matmul", "conv", "rnn"))
        )
    return _facts(
        "bf16" if torch.get_float32_matmul_precision() == "medium" else "none", "none", "none"
    )


def allow_narrow_kernels(matmul: bool, convolution: bool) -> None:
    """For a replay. These switches exist in every release, and PyTorch maps them to the newer."""
    _backends.cuda.matmul.allow_tf32, _backends.cudnn.allow_tf32 = matmul, convolution
    if "torch_npu" in sys.modules:
        npu = torch.npu  # type: ignore[attr-defined]
        npu.matmul.allow_hf32, npu.conv.allow_hf32 = matmul, convolution


def _on_cuda() -> list[str]:
    # Once a program has used the newer switches, reading the older ones may raise.
    if VERSION >= (2, 9):
        kernels = _backends.cuda.matmul, _backends.cudnn.conv, _backends.cudnn.rnn
        return [kernel.fp32_precision for kernel in kernels]
    kernels = _backends.cuda.matmul, _backends.cudnn, _backends.cudnn
    return ["tf32" if kernel.allow_tf32 else "none" for kernel in kernels]


def _facts(matmul: str, convolution: str, rnn: str) -> dict[str, str]:
    return {"matmul precision": matmul, "convolution precision": convolution, "rnn precision": rnn}
