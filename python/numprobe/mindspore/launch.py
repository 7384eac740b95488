"""Where a MindSpore script's recording begins, and what ends its steps."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from mindspore import nn

from numprobe.frameworks import IMITATIONS
from numprobe.launch import after_import
from numprobe.mindspore import imitations, private
from numprobe.mindspore.adapter import make_adapter
from numprobe.mindspore.anatomy import OPTIMIZERS, MindSporeAnatomy
from numprobe.patch import Patch
from numprobe.script import ScriptRecording


def watch(script: ScriptRecording) -> None:
    if os.environ.get("MS_ROLE") == "MS_SCHED":  # It runs the script too, and calls itself rank 0.
        return
    parent = os.getpid()

    def start() -> bool:
        if os.getpid() != parent:  # A worker of a dataset.
            script.decline()
        return script.start(make_adapter, MindSporeAnatomy())

    def start_before(original: Callable[..., Any]) -> Callable[..., Any]:
        def __call__(callee: Any, /, *args: Any, **kwargs: Any) -> Any:
            if script.has_started or not start():
                return original(callee, *args, **kwargs)
            return callee(*args, **kwargs)

        return __call__

    def watch_imitation() -> None:
        for kind in imitations.optimizer_bases():
            Patch(kind, "add_param_group", script.note_optimizer_before).install()
        for kind in imitations.module_classes():
            script.start_with(Patch(kind, "__call__", start_before))

    # An imitation imports MindSpore first, and so is half made by now.
    for package in IMITATIONS:
        after_import(package, watch_imitation)
    for kind in OPTIMIZERS:
        Patch(kind, "__init__", script.note_optimizer_before).install()
    if script.from_start:
        start()
    script.start_with(Patch(nn.Cell, "__call__", start_before))
    script.start_with(private.patch_jit("__call__", start_before))
