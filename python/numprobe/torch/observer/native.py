"""The native observer as the adapter's source of operators."""

from __future__ import annotations

import os
from typing import Any

import torch

from numprobe import _native
from numprobe.models import Models
from numprobe.torch import operators, private
from numprobe.torch.observer.build import SETTING, load_shim
from numprobe.torch.operators import OperatorSource


def native_observer(capture: _native.Capture, models: Models) -> OperatorSource | None:
    """None if it is turned off, cannot be built, or serves another recording."""
    setting = os.environ.get(SETTING, "")
    shim = None if setting.lower() in ("off", "0") else load_shim(setting)
    if shim is None:
        return None

    @private.uncompiled  # An operator after a graph break may be the first of its name.
    def define(name: str, overload: str) -> tuple[Any, ...]:
        namespace, own = name.split("::")
        packet = getattr(getattr(torch.ops, namespace), own)
        return operators.define(capture, getattr(packet, overload or "default"), False)[1:]

    observer = _native.Observer(capture, shim, define, models.owners)
    return observer if observer.attach() else None
