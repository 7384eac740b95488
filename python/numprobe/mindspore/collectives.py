"""MindSpore's communication operators."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from mindspore import communication

from numprobe._native import Access, Capture, Kind, OperatorSpec
from numprobe.adapter import rank_from_environment

_COLLECTIVE = re.compile(
    "(Dist|Inner)Comm.*|All(Reduce|GatherV?|toAllV?C?)|ReduceScatterV?|Broadcast|Reduce|Send|Receive"
    "|Barrier|Collective(Gather|Scatter)|BatchISendIRecv"
)
_UPDATE_FIRST = re.compile("DistComm(AllReduce|Broadcast|Reduce)")
_OVERWRITE_FIRST = re.compile(
    "DistComm(AllGather|AllToAll|Irecv|ReduceScatter|Scatter|GatherInto).*"
)


def is_collective(name: str) -> bool:
    return _COLLECTIVE.fullmatch(name) is not None


def define(
    capture: Capture, name: str, names: list[str], arguments: Sequence[Any]
) -> tuple[OperatorSpec, int | None]:
    """The operator, and the position of its group. Unless named, that is its last text."""
    texts = [position for position, value in enumerate(arguments) if isinstance(value, str)]
    group = names.index("group") if "group" in names else texts[-1] if texts else None
    accesses = [Access.READ] * len(names)
    if _UPDATE_FIRST.fullmatch(name):
        accesses[0] = Access.UPDATE
    elif _OVERWRITE_FIRST.fullmatch(name):
        accesses[0] = Access.OVERWRITE
    if name.startswith("DistComm") and isinstance(arguments[-1], bool):
        accesses[-1] = Access.IGNORE  # Whether the caller waits.
    parameters = [
        ("group" if position == group else label, access, None)
        for position, (label, access) in enumerate(zip(names, accesses))
    ]
    # What a barrier or a send returns is no data.
    returns_nothing = accesses[:1] == [Access.UPDATE] or re.search("Barrier|[Ss]end$", name)
    spec = capture.define_operator(
        f"ms.{name}", Kind.COLLECTIVE, 0, False, bool(returns_nothing), parameters
    )
    return spec, group


def ranks_of(group: str) -> list[int]:
    if group == communication.GlobalComm.WORLD_COMM_GROUP:
        return list(range(communication.get_group_size()))
    return list(communication.get_process_group_ranks(group))


def rank_and_world_size() -> tuple[int, int]:
    if communication.GlobalComm.INITED:
        return communication.get_rank(), communication.get_group_size()
    return rank_from_environment("RANK_ID", "RANK_SIZE")
