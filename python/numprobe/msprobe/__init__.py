"""msprobe's interface on numprobe's recorder: put ``numprobe.`` before any of its imports."""

from typing import Any

from numprobe.msprobe import aliases

__all__ = ["ConfigChecker", "GradComparator"]


def __getattr__(name: str) -> Any:
    """``numprobe run`` imports this package into every process, so the names load on use."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return aliases.names_of("")[name]


aliases.install(__name__)
