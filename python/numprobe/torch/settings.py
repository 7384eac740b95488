"""PyTorch's settings that decide numbers."""

from __future__ import annotations

from typing import Any

import torch

from numprobe._native import Capture
from numprobe.settings import note, note_process

# They choose between implementations of the same rule.
NOT_HYPERPARAMETERS = frozenset(
    {"params", "param_names", "foreach", "fused", "capturable", "differentiable", "initial_lr"}
)


def note_settings(capture: Capture) -> None:
    note_process(capture)
    backends: Any = torch.backends
    note(capture, "seed", {"torch": torch.initial_seed()})
    devices = {"cpu": backends.cpu.get_cpu_capability(), "threads": torch.get_num_threads()}
    flags = {
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "default dtype": str(torch.get_default_dtype()),
        "mkldnn": backends.mkldnn.enabled,
        **precisions(),
    }
    # Asking a device that the program has not used would wake it.
    for kind in ("cuda", "npu", "xpu"):
        if (module := getattr(torch, kind, None)) is not None and module.is_initialized():
            devices[kind] = module.get_device_name()
    if "cuda" in devices:
        note(capture, "package", {"cuda": torch.version.cuda, "cudnn": backends.cudnn.version()})
        matmul = backends.cuda.matmul
        flags |= {
            "cudnn.deterministic": backends.cudnn.deterministic,
            "cudnn.benchmark": backends.cudnn.benchmark,
            "fp16 reductions": matmul.allow_fp16_reduced_precision_reduction,
            "bf16 reductions": matmul.allow_bf16_reduced_precision_reduction,
        }
    if "npu" in devices:
        flags["hf32"] = torch.npu.matmul.allow_hf32  # type: ignore[attr-defined]
    note(capture, "device", devices)
    note(capture, "flag", flags)


def precisions() -> dict[str, str]:
    """What float32 inputs are rounded to inside these kernels: "tf32", "bf16", or neither."""
    backends: Any = torch.backends
    on_gpu = torch.cuda.is_initialized()
    matmul = backends.cuda.matmul if on_gpu else backends.mkldnn.matmul
    convolution = backends.cudnn.conv if on_gpu else backends.mkldnn.conv
    return {
        "matmul precision": matmul.fp32_precision,
        "convolution precision": convolution.fp32_precision,
    }


def note_optimizer(capture: Capture, optimizer: Any) -> None:
    settings = {"class": type(optimizer).__name__}
    for number, group in enumerate(optimizer.param_groups):
        suffix = f" of group {number}" if number else ""
        settings |= {k + suffix: v for k, v in group.items() if k not in NOT_HYPERPARAMETERS}
    note(capture, "optimizer", settings)


def note_autocast(capture: Capture) -> None:
    kinds = ("cpu", "cuda", *["npu"] * hasattr(torch, "npu"))
    dtypes = (torch.get_autocast_dtype(kind) for kind in kinds if torch.is_autocast_enabled(kind))
    note(capture, "flag", {"autocast": str(next(dtypes, "off")).removeprefix("torch.")})
