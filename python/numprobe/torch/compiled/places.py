"""Where in the user's model a node of a graph comes from."""

from __future__ import annotations

from pathlib import Path

from torch import fx

from numprobe.adapter import SourceFrame
from numprobe.torch.fx_metadata import frames_of, modules_of

_OWN_FOLDER = f"{Path(__file__).parents[2]}/"


def user_frames(node: fx.Node) -> list[SourceFrame]:
    """From the outermost."""
    frames = frames_of(node)
    return [one for one in frames if not (one.in_framework or one.file.startswith(_OWN_FOLDER))]


def innermost_module(node: fx.Node) -> str:
    return next((module.path for module in reversed(modules_of(node))), "")
