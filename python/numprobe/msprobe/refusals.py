"""msprobe's functions that need Ascend's own software. They can be imported, and refuse a call."""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn

_ACL_GRAPH = (
    "it dumps from inside a captured ACL graph, through a kernel of msprobe's for Ascend. Run the "
    "model eagerly (in vLLM, with enforce_eager) under PrecisionDebugger."
)
_TORCHAIR = (
    "it configures TorchAir, Ascend's compiler. Set TorchAir's CompilerConfig yourself, or record "
    "the model with numprobe.record(..., compiled='modules')."
)


def _refusal(name: str, reason: str) -> Callable[..., NoReturn]:
    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError(f"{name} is not supported: {reason}")

    refuse.__name__ = refuse.__qualname__ = name
    return refuse


acl_save = _refusal("acl_save", _ACL_GRAPH)
AclGraphDumper = _refusal("AclGraphDumper", _ACL_GRAPH)
set_fx_dump_config = _refusal("set_fx_dump_config", _TORCHAIR)
set_ge_dump_config = _refusal("set_ge_dump_config", _TORCHAIR)
