"""Finds the function for a recorded name, and puts the recorded values in its order."""

from __future__ import annotations

import contextlib
import functools
import inspect
import re
from collections.abc import Mapping
from typing import Any

import torch

from numprobe.gradients import leaves
from numprobe.replay.kernels import Call, CannotReplay, Function, HostTensor, positional
from numprobe.torch import private
from numprobe.torch.operators import is_written
from numprobe.torch.private import Parameter, Signature
from numprobe.torch.tensors import widened_dtype

#: Signs and orders in their results are free, or their result is no function of their inputs.
_NOT_UNIQUE = re.compile(
    r"_?linalg_(svd|eigh?|qr|lu(_factor)?(_ex)?|ldl_factor_ex|lstsq)|geqrf|svd|qr|(new_)?empty.*"
)
_Recorded = Mapping[str, HostTensor]


def bind_operator(
    name: str, values: dict[str, Any], recorded: _Recorded, device: str, wide: bool
) -> Call:
    namespace, own = _parts_of(name)
    packet = getattr(getattr(torch.ops, namespace), own, None)
    if packet is None:
        raise CannotReplay("it is not registered here; name its module with --import")
    outputs = {label.partition(".")[0] for label in recorded}
    candidates: list[tuple[int, int, Any, Signature]] = []
    for overload in (getattr(packet, kind) for kind in packet.overloads()):
        signature = private.signature_of(overload)
        if signature and (misfit := _misfit(signature, values, outputs)) is not None:
            candidates.append((misfit, len(candidates), overload, signature))
    if not candidates:
        raise CannotReplay("no overload takes the recorded arguments")
    *_, overload, signature = min(candidates)
    call = Call(overload, f"torch.ops.{overload}", [], {}, written := {})
    for parameter in signature.parameters:
        if parameter.name in values:
            value = _converted(values[parameter.name], parameter, wide)
        elif parameter.is_tensor and not parameter.is_optional:
            # Any other that the trace lacks was undefined, as the bias of attention may be.
            is_needed = parameter.is_written or parameter.name == "self"
            value = _stand_in(parameter, recorded, device, wide) if is_needed else None
        elif parameter.is_keyword_only and parameter.has_default:
            continue
        else:
            value = parameter.fallback
        key = parameter.name if parameter.is_keyword_only else len(call.args)
        call.kwargs.update({key: value}) if isinstance(key, str) else call.args.append(value)
        if is_written(signature, parameter) and value is not None:
            written[parameter.name] = key
    _choose_dtype(call, signature, recorded, device, wide)
    return call


def bind_function(
    name: str,
    function: Function,
    values: dict[str, Any],
    recorded: _Recorded,
    device: str,
    wide: bool,
) -> Call:
    _, own = _parts_of(name)
    args, kwargs = positional(values)
    results = [*recorded.values()]
    if own == "to":  # A dump lacks a dtype that was given by position.
        args, kwargs = [args[0], _dtype_of(results[0], wide)], {}
    written: dict[str, int | str] = {}
    if re.fullmatch(r"[^_].*_|__i(?!n)\w+__|__setitem__", own) or kwargs.get("inplace"):
        written["out.0"] = 0
    if own in ("batch_norm", "instance_norm"):
        first = 1 if inspect.isfunction(function.call) else 3
        written = {f"running{place}": place for place in (first, first + 1)}
    call = Call(*function, args, kwargs, written)
    given = {value.dtype for _, value in leaves(values) if isinstance(value, torch.Tensor)}
    narrow = results and _dtype_of(results[0], False)
    if wide or torch.float32 not in given or narrow not in (torch.float16, torch.bfloat16):
        return call
    kind = torch.device(device).type
    autocast: Any = functools.partial(torch.autocast, kind, narrow)
    return call._replace(context=(f"torch.autocast(device.type, {narrow})", autocast))


def _parts_of(name: str) -> tuple[str, str]:
    namespace, _, own = name.partition(".")
    if _NOT_UNIQUE.fullmatch(own):
        raise CannotReplay("its result is not unique")
    return namespace, own


def _misfit(signature: Signature, values: Mapping[str, Any], outputs: set[str]) -> int | None:
    """Lower is better; None if it cannot be the overload that was called."""
    if not values.keys() <= {parameter.name for parameter in signature.parameters}:
        return None
    misfit = 0
    for parameter in signature.parameters:
        if parameter.name not in values:
            if parameter.is_tensor and not parameter.is_optional:
                misfit += (
                    1 if parameter.name in outputs - {"out"} or parameter.name == "self" else 8
                )
            elif not (parameter.has_default or parameter.is_optional):
                return None
        elif (own := _misfit_of(values[parameter.name], parameter.type)) is None:
            return None
        else:
            misfit += own
    return misfit


def _misfit_of(value: Any, kind: str) -> int | None:
    kind = re.sub(r"^Optional\[(.*)\]$", r"\1", kind)
    if isinstance(value, list):
        inner = kind.removeprefix("List[")[:-1]
        parts = [_misfit_of(item, inner) for item in value if item is not None]
        return None if not kind.startswith("List[") or None in parts else max(parts, default=0)  # type: ignore[type-var]
    kinds: dict[type, dict[str, int]] = {
        torch.Tensor: {"Tensor": 0},
        bool: {"bool": 0, "number": 1, "Tensor": 2, "int": 2},
        int: {"int": 0, "number": 1, "float": 2, "Tensor": 2, "List[int]": 2},
        float: {"float": 0, "number": 1, "Tensor": 2},
        str: {"str": 0, "number": 1, "Tensor": 2, "complex": 1},
        torch.device: {"Device": 0},
    }
    return kinds.get(type(value), {"int": 0}).get(kind)


def _converted(value: Any, parameter: Parameter, wide: bool) -> Any:
    if isinstance(value, str) and "str" not in parameter.type:
        with contextlib.suppress(ValueError):
            return int(value)
        return complex(value)
    return False if wide and parameter.name == "half_to_float" else value


def _dtype_of(form: HostTensor, wide: bool) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, form.dtype)
    return widened_dtype(dtype) if wide else dtype


def _stand_in(parameter: Parameter, recorded: _Recorded, device: str, wide: bool) -> Any:
    """For an argument that is only written, or only gives its shape."""
    forms = [form for label, form in recorded.items() if label.partition(".")[0] == parameter.name]
    tensors = []
    for form in forms or [*recorded.values()][:1]:
        strides = form.strides if not wide and 0 not in form.strides else None
        tensor = torch.zeros([*form.shape], dtype=_dtype_of(form, wide), device=device)
        tensors.append(tensor.new_empty_strided(form.shape, strides).zero_() if strides else tensor)
    return tensors if parameter.type.startswith("List") else tensors[0]


def _choose_dtype(
    call: Call, signature: Signature, recorded: _Recorded, device: str, wide: bool
) -> None:
    """A factory has no input to take its dtype and its device from."""
    keywords = {parameter.name for parameter in signature.parameters if parameter.is_keyword_only}
    if {"dtype", "device"} <= keywords and recorded:
        call.kwargs.update(dtype=_dtype_of(next(iter(recorded.values())), wide))
        call.kwargs.update(device=torch.device(device))
        call.kwargs.pop("pin_memory", None)
