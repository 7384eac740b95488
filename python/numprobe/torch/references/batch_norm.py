"""Batch norm, whose third result is one over the deviation, but on Ascend the variance."""

from __future__ import annotations

from typing import Any

import torch

from numprobe.torch.references.formula import Given

_aten: Any = torch.ops.aten


def _with_own_statistics(given: Given) -> Given:
    if not given["train"]:
        return given
    saved = _aten.native_batch_norm(
        given["input"], given.get("weight"), None, None, None, True, 0.0, given["eps"]
    )
    return given | {"save_mean": saved[1], "save_invstd": saved[2]}


PREPARATIONS = {"aten.native_batch_norm_backward": _with_own_statistics}
