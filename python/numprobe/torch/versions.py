"""The releases of PyTorch that numprobe works with, and their public names that have moved."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch

VERSION = tuple(map(int, re.findall(r"\d+", torch.__version__)[:2]))
_OLDEST, _OLDEST_IN_FULL, _NEWEST = (2, 1), (2, 6), (2, 14)
_torch: Any = torch

#: ``torch.compile`` knows these by their identity.
is_compiling: Callable[[], bool] = (
    torch.compiler.is_compiling if VERSION >= (2, 3) else _torch._utils.is_compiling
)
GradScaler: Any = torch.amp.GradScaler if VERSION >= (2, 3) else torch.cuda.amp.GradScaler


def refuse_unsupported() -> None:
    if VERSION < _OLDEST:
        raise ValueError(f"numprobe needs PyTorch 2.1 or later, and this is {torch.__version__}.")
    if VERSION > _NEWEST:
        print(
            f"numprobe: warning: PyTorch {torch.__version__} is newer than 2.14, the last that "
            "this numprobe was tested with.",
            file=sys.stderr,
        )


def has_full_support() -> bool:
    return VERSION >= _OLDEST_IN_FULL


def require_full_support(feature: str) -> None:
    if not has_full_support():
        raise ValueError(f"{feature} needs PyTorch 2.6 or later, and this is {torch.__version__}.")


def autocast_dtype(device_type: str) -> torch.dtype | None:
    """None where autocast is off."""
    if VERSION >= (2, 4):
        is_on = torch.is_autocast_enabled(device_type)
        return torch.get_autocast_dtype(device_type) if is_on else None
    if device_type == "cpu":
        return torch.get_autocast_cpu_dtype() if torch.is_autocast_cpu_enabled() else None
    if device_type == "cuda":
        return torch.get_autocast_gpu_dtype() if torch.is_autocast_enabled() else None
    module = getattr(torch, device_type)
    return module.get_autocast_dtype() if module.is_autocast_enabled() else None


def accelerator() -> str | None:
    """The type of the device that this machine has."""
    modules = ((kind, getattr(torch, kind, None)) for kind in ("npu", "cuda", "xpu", "mps"))
    return next((kind for kind, module in modules if module and module.is_available()), None)


def kept_generators() -> AbstractContextManager[object]:
    """Afterwards the CPU's and the current device's generators are as they were."""
    device = accelerator()
    devices = [] if device is None else [getattr(torch, device).current_device()]
    return torch.random.fork_rng(devices, device_type=device or "cpu")
