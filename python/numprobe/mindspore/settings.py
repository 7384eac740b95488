"""MindSpore's settings that decide numbers."""

from __future__ import annotations

import mindspore

from numprobe._native import Capture
from numprobe.settings import note, note_process


def note_settings(capture: Capture) -> None:
    note_process(capture)
    context = mindspore.get_context
    note(capture, "seed", {"mindspore": mindspore.get_seed()})
    note(capture, "device", {"target": context("device_target")})
    flags = {
        "deterministic": context("deterministic") == "ON",
        "graph mode": context("mode") == mindspore.GRAPH_MODE,
        "jit level": context("jit_level"),
    }
    note(capture, "flag", flags)
