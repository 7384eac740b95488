"""The operators of ``torch.distributed``, whose schemas tell neither writes nor members."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from numprobe._native import Access, Capture, Kind, OperatorSpec
from numprobe.torch import private
from numprobe.torch.private import Parameter, Signature

_NOT_COMMUNICATION = frozenset({"wait_tensor", "_wrap_tensor_autograd", "check_for_nan"})
_NO_DATA = frozenset({"timeout", "async_op", "device_ids", "sparse_indices", "group_size"})
_GROUPS = frozenset({"process_group", "group_name"})
_REDUCTIONS = ("sum", "avg", "product", "min", "max", "band", "bor", "bxor", "premul_sum")


def is_collective(signature: Signature) -> bool:
    namespaces = ("c10d", "_c10d_functional")
    return signature.namespace in namespaces and signature.name not in _NOT_COMMUNICATION


def define(
    capture: Capture, signature: Signature
) -> tuple[OperatorSpec, Callable[[tuple[Any, ...]], tuple[Any, ...]]]:
    names = [parameter.name for parameter in signature.parameters]
    spec = capture.define_operator(
        f"{signature.namespace}.{signature.name}",
        Kind.COLLECTIVE,
        0,
        False,
        signature.namespace == "c10d" or signature.returns_arguments,
        [
            ("group" if p.name in _GROUPS else p.name, _access(signature, p), None)
            for p in signature.parameters
        ],
    )

    def translate(args: tuple[Any, ...]) -> tuple[Any, ...]:
        given = dict(zip(names, args))
        for name in _GROUPS.intersection(given):
            group = private.process_group(given[name])
            given[name] = torch.distributed.get_process_group_ranks(group)
            if "tensors" in given and "broadcast" in signature.name:
                is_sender = group.rank() == given["root_rank"]
                given["tensors"] = given["tensors"] if is_sender else None
        if not isinstance(given.get("reduce_op", ""), str):
            given["reduce_op"] = _REDUCTIONS[private.reduction_of(given["reduce_op"])]
        return tuple(given.values())

    return spec, translate


def _access(signature: Signature, parameter: Parameter) -> Access:
    if parameter.name in _NO_DATA or "barrier" in signature.name:
        return Access.READ if parameter.name in _GROUPS else Access.IGNORE
    if parameter.name.startswith("out") and parameter.is_tensor:
        return Access.OVERWRITE
    if "recv" in signature.name and parameter.is_tensor:
        return Access.OVERWRITE if signature.namespace == "c10d" else Access.IGNORE
    in_place = signature.namespace == "c10d" and parameter.name == "tensors"
    if parameter.is_written or (in_place and signature.name != "send"):
        return Access.UPDATE
    return Access.READ
