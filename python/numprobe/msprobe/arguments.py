"""The records that msprobe's files have for arguments that are neither tensors nor plain."""

from __future__ import annotations

import json
import sys
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

from numprobe.msprobe.frontend import Frontend


def record_text(frontend: Frontend, value: Any, name: str) -> str | None:
    record = frontend.describe(value, name)
    if record is None:
        record = _python_record(value)
    return None if record is None else json.dumps(record)


def group_record(kind: str, ranks: Sequence[int]) -> Mapping[str, object]:
    group_id = f"{zlib.crc32(str(ranks).encode()):08x}"
    return {"type": kind, "group_ranks": ranks, "group_id": group_id}


def _python_record(value: Any) -> Mapping[str, object] | None:
    if isinstance(value, slice):
        parts = (value.start, value.stop, value.step)
        return {"type": "slice", "value": [p if isinstance(p, int) else None for p in parts]}
    if value is ...:
        return {"type": "ellipsis", "value": "..."}
    if isinstance(value, dict):
        return {}
    numpy = sys.modules.get("numpy")
    if numpy is None or not isinstance(value, (numpy.generic, numpy.ndarray)):
        return None
    if value.dtype.kind not in "biuf":
        return None
    if isinstance(value, numpy.generic):
        return {"type": type(value).__name__, "value": value.item()}
    record = {"type": "numpy.ndarray", "dtype": str(value.dtype), "shape": value.shape}
    statistics = {"Max": numpy.max, "Min": numpy.min, "Mean": numpy.mean, "Norm": numpy.linalg.norm}
    with numpy.errstate(all="ignore"):
        return record | {k: f(value).item() if value.size else None for k, f in statistics.items()}
