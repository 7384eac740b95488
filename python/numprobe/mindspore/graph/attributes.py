"""The settings of a cell that ports get wrong. In a graph no operator's arguments show them."""

from __future__ import annotations

from typing import Any

from mindspore import nn

_NAMES = ("epsilon", "eps", "approximate", "momentum")
_WINDOW = ("pad_mode", "pad", "kernel_size", "stride", "dilation")


def attributes_of(cell: Any) -> dict[str, object]:
    """In the form in which its operators would take them."""
    own = {name: vars(cell).get(name) for name in _NAMES}
    found: dict[str, object] = {
        name: one for name, one in own.items() if isinstance(one, (int, float, str))
    }
    if isinstance(momentum := found.get("momentum"), float):
        found["momentum"] = round(momentum, 15)  # A batch norm holds 1 minus what it was given.
    if isinstance(cell, nn.Conv2d):
        found |= {name: cell.conv2d.attrs.get(name) for name in _WINDOW}
        found["pad_mode"] = cell.pad_mode
    return found
