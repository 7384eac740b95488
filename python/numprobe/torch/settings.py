"""PyTorch's settings that decide numbers."""

from __future__ import annotations

from typing import Any

import torch

from numprobe._native import Capture
from numprobe.settings import note, note_process
from numprobe.torch.precision import is_in_use, precisions
from numprobe.torch.versions import autocast_dtype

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
        **{key: value for key, value in precisions().items() if key.endswith("precision")},
    }
    for kind in filter(is_in_use, ("cuda", "npu", "xpu")):
        devices[kind] = getattr(torch, kind).get_device_name()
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


def note_optimizer(capture: Capture, optimizer: Any) -> None:
    settings = {"class": type(optimizer).__name__}
    for number, group in enumerate(optimizer.param_groups):
        suffix = f" of group {number}" if number else ""
        settings |= {k + suffix: v for k, v in group.items() if k not in NOT_HYPERPARAMETERS}
    note(capture, "optimizer", settings)


def note_autocast(capture: Capture) -> None:
    kinds = ("cpu", "cuda", *["npu"] * hasattr(torch, "npu"))
    dtypes = filter(None, map(autocast_dtype, kinds))
    note(capture, "flag", {"autocast": str(next(dtypes, "off")).removeprefix("torch.")})
