"""For ``numprobe run --as-msprobe``: a program that imports msprobe gets this package."""

from __future__ import annotations

import importlib
import importlib.abc
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

_OFFERED = {
    "msprobe": "core",
    "msprobe.pytorch": "pytorch",
    "msprobe.mindspore": "mindspore",
    "msprobe.core": "core",
    "msprobe.core.config_check": "core",
    "msprobe.core.grad_probe": "core",
    "msprobe.core.grad_probe.grad_compare": "core",
}


class _Aliases(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname in _OFFERED:
            return ModuleSpec(fullname, self, is_package=True)
        if fullname.startswith("msprobe."):
            raise ModuleNotFoundError(
                f"numprobe offers {', '.join(list(_OFFERED)[1:])}, not {fullname}.", name=fullname
            )
        return None

    def exec_module(self, module: ModuleType) -> None:
        own = importlib.import_module(f"numprobe.msprobe.{_OFFERED[module.__name__]}")
        vars(module).update({name: getattr(own, name) for name in getattr(own, "__all__", ())})


def install() -> None:
    sys.meta_path.insert(0, _Aliases())
