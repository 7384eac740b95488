"""The functions that a dump's entries name, for ``check``.

A dump is data, and must not be able to name ``torch.save`` or the like: only those are found that
msprobe wraps.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import operator

from numprobe.replay.kernels import CannotReplay, Function

_PYTORCH_OWNERS = {
    "Functional": ["torch.nn.functional"],
    "Tensor": ["torch.Tensor"],
    "Torch": ["torch", "torch.linalg"],
    "VF": ["torch._VF"],
    "Aten": ["torch.ops.aten"],
    "NPU": ["torch.ops.npu"],
}
_MINDSPORE_OWNERS = {
    "Functional": "mindspore.ops",
    "Tensor": "mindspore.Tensor",
    "Mint": "mindspore.mint",
    "MintFunctional": "mindspore.mint.nn.functional",
}


@functools.cache
def pytorch_function(name: str) -> Function | None:
    if not name[0].isupper():
        return None
    from numprobe.msprobe.pytorch_frontend import listed_apis

    prefix, _, own = name.partition(".")
    is_wrapped = prefix in ("Aten", "NPU") or any(
        (api.prefix, api.name) == (prefix, own) for api in listed_apis()
    )
    for path in _PYTORCH_OWNERS.get(prefix, ()) if is_wrapped and own.isidentifier() else ():
        find = operator.attrgetter(f"{path}.{own}".removeprefix("torch."))
        with contextlib.suppress(AttributeError):
            return Function(find(importlib.import_module("torch")), f"{path}.{own}")
    raise CannotReplay("it is no function of PyTorch's that msprobe dumps")


@functools.cache
def mindspore_function(name: str) -> Function | None:
    prefix, _, own = name.partition(".")
    if prefix not in _MINDSPORE_OWNERS:
        return None
    from numprobe.msprobe.mindspore_frontend import MindSporeFrontend

    owners = {(api.prefix, api.name): api.owner for api in MindSporeFrontend().apis()}
    if (prefix, own) not in owners:
        raise CannotReplay("it is no function of MindSpore's that msprobe dumps")
    return Function(getattr(owners[prefix, own], own), f"{_MINDSPORE_OWNERS[prefix]}.{own}")
