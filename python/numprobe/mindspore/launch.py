"""Where a MindSpore script's recording begins, and what ends its steps."""

from __future__ import annotations

import os

from mindspore import nn

from numprobe.imports import IMITATIONS, after_import
from numprobe.mindspore import imitations, private
from numprobe.mindspore.adapter import make_adapter
from numprobe.mindspore.anatomy import OPTIMIZERS, MindSporeAnatomy
from numprobe.patch import Patch
from numprobe.script import ScriptRecording


def watch(script: ScriptRecording) -> None:
    if os.environ.get("MS_ROLE") == "MS_SCHED":  # It runs the script too, and calls itself rank 0.
        return
    parent = os.getpid()
    start = script.starter(make_adapter, MindSporeAnatomy(), lambda: os.getpid() != parent)
    start_before = script.start_before(
        start, lambda callee, /, *args, **kwargs: callee(*args, **kwargs)
    )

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
