"""Chooses how a device takes summaries, by trying each way against the CPU's kernel."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from numprobe.adapter import Shard

_Way = TypeVar("_Way")


def first_that_works(
    ways: dict[str, _Way],
    device: object,
    floats: Callable[[list[float]], Any],
    agrees: Callable[[_Way, Any, Shard | None], bool],
) -> _Way | None:
    """``floats`` makes a float32 tensor on the host, which ``agrees`` takes to the device."""
    for name, way in ways.items():
        try:
            if all(agrees(way, tensor, shard) for tensor, shard in _cases(floats)):
                return way
            problem = "they differ from the CPU's"
        except Exception as error:
            problem = repr(error)
        print(
            f"numprobe: summaries on {device} are taken in a slower way than by {name}: {problem}",
            file=sys.stderr,
        )
    return None


def _cases(floats: Callable[[list[float]], Any]) -> Iterator[tuple[Any, Shard | None]]:
    values = [100 * math.sin(index) for index in range(70_000)]
    unusual = values[:40_000]
    unusual[:500:97] = [math.nan, math.inf, -math.inf, -3e38, 0, 1e30]
    yield floats(values), None
    yield floats(unusual), None
    yield floats([0.0, *values[:40_000]]).bfloat16(), None
    yield floats(values[:6000]).bfloat16().reshape(60, 100).t(), Shard((200, 90), (7, 11), False)
    yield floats(values[:500]).long(), None
