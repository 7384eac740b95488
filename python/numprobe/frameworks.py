"""Chooses the adapter for a model, without importing a framework that the program has not."""

from __future__ import annotations

import importlib
import sys
from pathlib import Path
from typing import Any

from numprobe.adapter import Adapter
from numprobe.imports import has_real_torch, is_of_mindspore
from numprobe.models import roots_of
from numprobe.options import level_of

FRAMEWORKS = ("pytorch", "mindspore")


def make_adapter(path: Path, options: str, model: object, framework: str | None) -> Adapter:
    if level_of(options) == "kernel" and "mindspore" not in sys.modules:
        raise ValueError("Level 'kernel' is MindSpore's, and this program has not imported that.")
    if level_of(options) == "kernel" or (framework or framework_of(model)) == "mindspore":
        from numprobe.mindspore.adapter import make_adapter

        return make_adapter(path, options, model)
    from numprobe.torch.adapter import TorchAdapter

    return TorchAdapter(path, options, model)


def monitoring_of(framework: str) -> Any:
    """The framework's module ``monitoring``."""
    return importlib.import_module(f"numprobe.{framework.removeprefix('py')}.monitoring")


def framework_of(model: object) -> str:
    if "mindspore" not in sys.modules:
        return "pytorch"
    roots = roots_of(model).values()
    if not has_real_torch() or any(is_of_mindspore(type(root)) for root in roots):
        return "mindspore"
    if not roots:
        print(
            "numprobe: warning: both frameworks are imported, and PyTorch is recorded. To choose, "
            "give record() the model or a framework.",
            file=sys.stderr,
        )
    return "pytorch"
