"""Starts the recording in each Python process of ``numprobe run``.

That command puts a ``sitecustomize`` module on the path which calls ``arm``. Nothing is imported
until the script itself imports a framework, so the script's environment settings still take effect.
"""

from __future__ import annotations

import importlib.abc
import importlib.util
import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from numprobe.frameworks import has_real_torch
from numprobe.msprobe import aliases
from numprobe.options import level_of
from numprobe.script import ScriptRecording


class _AfterImport(importlib.abc.MetaPathFinder):
    """Calls ``action`` once the module ``name`` has been imported."""

    def __init__(self, name: str, action: Callable[[], None]) -> None:
        self._name = name
        self._action = action
        self._searching = False

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname != self._name or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(fullname)
        finally:
            self._searching = False
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_then_act(module: ModuleType) -> None:
            execute(module)
            if self in sys.meta_path:
                sys.meta_path.remove(self)
                self._action()

        spec.loader.exec_module = execute_then_act  # type: ignore[method-assign]
        return spec


def after_import(name: str, action: Callable[[], None]) -> Callable[[], None]:
    """Call ``action`` as soon as the module ``name`` is imported. Returns what cancels that."""
    finder = _AfterImport(name, action)
    if name in sys.modules:
        action()
    else:
        sys.meta_path.insert(0, finder)
    return lambda: sys.meta_path.remove(finder) if finder in sys.meta_path else None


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
