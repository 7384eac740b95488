"""numprobe finds the operator where two runs of a model diverge."""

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
from numprobe.monitoring.monitor import Monitor, monitor
from numprobe.packing import RandomCalls, pack_configuration
from numprobe.recording import Recording, record
from numprobe.replay.references import reference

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
    "pack_configuration",
    "record",
    "reference",
    "sensitivity",
]
