"""MindSpore's settings that decide numbers."""

from __future__ import annotations

import re
from collections.abc import Callable

import mindspore

from numprobe._native import Capture
from numprobe.mindspore import private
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
    chosen = precisions(context("device_target"), private.precision_setting)
    note(capture, "flag", flags | chosen)
    for key, value in chosen.items():
        capture.add_fact(key, value)


def precisions(target: str, setting: Callable[[str], object]) -> dict[str, str]:
    """What float32 inputs are rounded to inside kernels. An empty ``setting`` is the default."""
    matmul = convolution = "none"
    if target == "GPU":
        matmul = "tf32" if setting("matmul_allow_tf32") else "none"
        convolution = "none" if setting("conv_allow_tf32") is False else "tf32"
    elif target == "Ascend" and re.match(
        "allow|force_fp16", mode := str(setting("precision_mode"))
    ):
        matmul = convolution = "fp16" if mode.endswith("fp16") else "bf16"
    elif target == "Ascend":
        matmul = "hf32" if setting("matmul_allow_hf32") == "1" else "none"
        convolution = "none" if setting("conv_allow_hf32") == "0" else "hf32"
    return {"matmul precision": matmul, "convolution precision": convolution}
