"""numprobe finds the operator where two runs of a model diverge."""

from numprobe._native import VERSION as __version__
from numprobe.recording import Recording, record

__all__ = ["Recording", "__version__", "record"]
