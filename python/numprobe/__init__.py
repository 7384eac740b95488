"""numprobe finds the operator where two runs of a model diverge."""

from numprobe import _native
from numprobe.analysis import (
    Check,
    Comparison,
    Culprit,
    NanSearch,
    Sensitivity,
    assert_equivalent,
    check,
    compare,
    find_nan,
    sensitivity,
)
from numprobe.recording import Recording, record
from numprobe.replay.references import reference

__version__ = _native.VERSION
__all__ = [
    "Check",
    "Comparison",
    "Culprit",
    "NanSearch",
    "Recording",
    "Sensitivity",
    "assert_equivalent",
    "check",
    "compare",
    "find_nan",
    "record",
    "reference",
    "sensitivity",
]
