"""``save`` and ``save_grad``, which work inside compiled graphs too."""

from __future__ import annotations

from typing import Any


def save(name: str, value: Any) -> None:
    """Record ``value`` whole under ``name``. Without a recording this does nothing.

    It may be a tensor, or lists, tuples and dicts of tensors.
    """
    on_save(name, value)


def save_grad(name: str, value: Any) -> Any:
    """Record ``value`` and its gradient under ``name``. Go on with the result in its place."""
    return on_save_grad(name, value)


# A recording patches these two.


def on_save(name: str, value: Any) -> None:
    return None


def on_save_grad(name: str, value: Any) -> Any:
    return value
