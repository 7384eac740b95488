"""Where a PyTorch script's recording begins, and what ends its steps."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from numprobe.patch import Patch
from numprobe.script import ScriptRecording
from numprobe.torch import private
from numprobe.torch.adapter import TorchAdapter
from numprobe.torch.anatomy import TorchAnatomy


def watch(script: ScriptRecording) -> None:
    @private.uncompiled
    def start() -> bool:
        if torch.utils.data.get_worker_info() is not None:
            script.decline()
        return script.start(TorchAdapter, TorchAnatomy())

    def start_before(original: Callable[..., Any]) -> Callable[..., Any]:
        def __call__(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling() or script.has_started or not start():
                return original(module, *args, **kwargs)
            return nn.Module.__call__(module, *args, **kwargs)

        return private.uncompiled(__call__, callees=False)

    Patch(Optimizer, "add_param_group", script.note_optimizer_before).install()
    Patch(torch.amp.GradScaler, "update", script.end_skipped_step_after).install()
    if script.from_start:
        start()
    script.start_with(Patch(nn.Module, "__call__", start_before))
