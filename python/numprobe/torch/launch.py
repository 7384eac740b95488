"""Where a PyTorch script's recording begins, and what ends its steps."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from numprobe.imports import PatchAfterImport
from numprobe.patch import Patch
from numprobe.script import ScriptRecording
from numprobe.torch import private
from numprobe.torch.adapter import TorchAdapter
from numprobe.torch.anatomy import TorchAnatomy
from numprobe.torch.compiled import private as compiler
from numprobe.torch.versions import GradScaler, is_compiling


def watch(script: ScriptRecording) -> None:
    start = private.uncompiled(script.starter(TorchAdapter, TorchAnatomy(), _is_data_worker))
    wrap = script.start_before(start, _call_module, is_compiling)

    def start_first(original: Callable[..., Any]) -> Callable[..., Any]:
        def __call__(*args: Any, **kwargs: Any) -> Any:
            start()
            return original(*args, **kwargs)

        return __call__

    Patch(Optimizer, "add_param_group", script.note_optimizer_before).install()
    Patch(GradScaler, "update", script.end_skipped_step_after).install()
    if script.from_start:
        start()
    # A compiled function may hold all calls of modules.
    script.start_with(
        PatchAfterImport(compiler.FRAMES_MODULE, lambda: compiler.patch_frames(start_first))
    )
    script.start_with(
        Patch(nn.Module, "__call__", lambda call: private.uncompiled(wrap(call), callees=False))
    )


def _is_data_worker() -> bool:
    return torch.utils.data.get_worker_info() is not None


def _call_module(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    return nn.Module.__call__(module, *args, **kwargs)
