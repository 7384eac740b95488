"""Options on their way to the engine, which checks them."""

from __future__ import annotations

import json
import math
import operator
import os
from collections.abc import Iterable, Mapping
from typing import Any, Union

StrPath = Union[str, os.PathLike[str]]
Numbers = Union[int, str, Iterable[Union[int, str]]]
Names = Union[str, Iterable[str]]


def encode(options: Mapping[str, object]) -> str:
    for name in ("steps", "ranks"):
        if isinstance(chosen := options.get(name), (range, list, tuple, set)) and not chosen:
            raise ValueError(f"{name} is empty. Leave it out to choose all.")
    for name, value in options.items():
        if isinstance(value, float) and not math.isfinite(value):
            raise ValueError(f"{name} cannot be {value}.")
    return json.dumps(options, default=_jsonable)


def level_of(encoded: str) -> str:
    return str(json.loads(encoded).get("level") or "operator").lower()


def summaries_of(encoded: str) -> str:
    return str(json.loads(encoded).get("summaries") or "auto").lower()


def compiled_of(encoded: str) -> str:
    return str(json.loads(encoded).get("compiled") or "boundary").lower()


def _jsonable(value: Any) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, range) and value.step == 1:
        return f"{value[0]}-{value[-1]}"
    if hasattr(value, "rank") and hasattr(value, "size"):  # A process group.
        return [value.size(), value.rank()]
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if isinstance(value, Iterable) else operator.index(value)
