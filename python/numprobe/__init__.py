"""numprobe finds the operator where two runs of a model diverge."""

import importlib
from types import ModuleType

from numprobe import _native
from numprobe.analysis import (
    Check,
    Comparison,
    Culprit,
    Health,
    NanSearch,
    Sensitivity,
    alerts,
    assert_equivalent,
    check,
    compare,
    compare_configurations,
    find_nan,
    sensitivity,
)
from numprobe.operator_rules import operator_rule
from numprobe.packing import RandomCalls, pack_configuration
from numprobe.recording import Recording, record
from numprobe.replay.references import reference
from numprobe.training_monitor import Monitor, monitor

__version__ = _native.VERSION
__all__ = [
    "Check",
    "Comparison",
    "Culprit",
    "Health",
    "Monitor",
    "NanSearch",
    "RandomCalls",
    "Recording",
    "Sensitivity",
    "alerts",
    "assert_equivalent",
    "check",
    "compare",
    "compare_configurations",
    "find_nan",
    "monitor",
    "operator_rule",
    "pack_configuration",
    "record",
    "reference",
    "sensitivity",
]


def __getattr__(name: str) -> ModuleType:
    """``numprobe.onnx`` needs packages that numprobe itself does not."""
    if name != "onnx":
        raise AttributeError(f"module 'numprobe' has no attribute {name!r}")
    return importlib.import_module("numprobe.onnx")
