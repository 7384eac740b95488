"""numprobe finds the operator where two runs of a model diverge."""

from numprobe import _native
from numprobe.analysis import Comparison, Culprit, NanSearch, assert_equivalent, compare, find_nan
from numprobe.recording import Recording, record

__version__ = _native.VERSION
__all__ = [
    "Comparison",
    "Culprit",
    "NanSearch",
    "Recording",
    "assert_equivalent",
    "compare",
    "find_nan",
    "record",
]
