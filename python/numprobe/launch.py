"""Starts the recording in each Python process of ``numprobe run``.

That command puts a ``sitecustomize`` module on the path which calls ``arm``. Nothing is imported
until the script itself imports a framework, so the script's environment settings still take effect.
"""

from __future__ import annotations

import importlib
import os
import sys
from pathlib import Path

from numprobe.imports import after_import, has_real_torch
from numprobe.msprobe import aliases
from numprobe.options import level_of
from numprobe.script import ScriptRecording


def arm() -> None:
    if "NUMPROBE_AS_MSPROBE" in os.environ:
        aliases.install()
        return
    script = ScriptRecording(
        Path(os.environ["NUMPROBE_RUN"]),
        os.environ["NUMPROBE_OPTIONS"],
        "NUMPROBE_FROM_START" in os.environ,
    )

    def watch(package: str, framework: str) -> None:
        # An imitation of PyTorch on top of MindSpore is recorded as MindSpore.
        if package == "torch" and (not has_real_torch() or level_of(script.options) == "kernel"):
            return
        try:
            importlib.import_module(f"numprobe.{package}.launch").watch(script)
        except Exception as error:  # The script's import must not fail.
            print(f"numprobe: warning: cannot record this {framework}: {error!r}", file=sys.stderr)

    after_import("torch", lambda: watch("torch", "PyTorch"))
    after_import("mindspore", lambda: watch("mindspore", "MindSpore"))
