"""msprobe's tree of modules, under ``numprobe.msprobe`` and for ``numprobe run --as-msprobe``."""

from __future__ import annotations

import importlib
import importlib.abc
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType
from typing import Any

_PACKAGE = "numprobe.msprobe"

#: Each module of msprobe's, with the module here that has its names, and those names. By default
#: they are that module's ``__all__``.
OFFERED = {
    "": "core ConfigChecker GradComparator",
    "core": "core",
    "core.config_check": "core",
    "core.config_check.config_checker": "core ConfigChecker",
    "core.grad_probe": "core",
    "core.grad_probe.grad_compare": "core",
    "core.monitor.anomaly_processor": "anomalies",
    "core.monitor.csv2db": "monitor_database",
    "core.monitor_v2": "monitor_v2",
    "core.monitor_v2.trainer": "monitor_v2",
    "core.single_save.single_comparator": "core SingleComparator",
    "core.single_save.single_saver": "core SingleSave",
    "mindspore": "mindspore",
    "mindspore.common.utils": "mindspore MsprobeInitStep MsprobeStep seed_all",
    "mindspore.debugger.precision_debugger": "mindspore PrecisionDebugger",
    "mindspore.dump.debugger.precision_debugger": "mindspore PrecisionDebugger",
    "mindspore.monitor.module_hook": "mindspore TrainerMon",
    "pytorch": "pytorch",
    "pytorch.common": "pytorch seed_all",
    "pytorch.common.utils": "pytorch seed_all",
    "pytorch.compile_accuracy_checker.precision_checker": "precision_checker",
    "pytorch.debugger.precision_debugger": "pytorch PrecisionDebugger module_dump module_dump_end",
    "pytorch.dump.debugger.precision_debugger": (
        "pytorch PrecisionDebugger module_dump module_dump_end"
    ),
    "pytorch.monitor.csv2tb": "monitor_sheets csv2tensorboard_by_step",
    "pytorch.monitor.module_hook": "pytorch TrainerMon",
    "pytorch.online_dispatch": "online_check",
    "pytorch.reproducibility.random_reproducibility": "pytorch random_save",
    "pytorch.torchair_dump": "pytorch set_fx_dump_config set_ge_dump_config",
}

REFUSED = {
    "response_anomaly": "it judges generated text with tables that msprobe ships for each model, "
    "and records nothing. Use msprobe itself for it.",
    "infer": "it runs offline models through CANN. To record an ONNX model, use numprobe.onnx.",
    "msaccucmp": "it needs CANN. Use the msaccucmp.py that comes with that.",
}


def names_of(path: str) -> dict[str, Any]:
    """What msprobe's module of this path has. One that only holds others has nothing."""
    if path not in OFFERED:
        return {}
    source, *names = OFFERED[path].split()
    own = importlib.import_module(f"{_PACKAGE}.{source}")
    return {name: getattr(own, name) for name in names or own.__all__}


class _Aliases(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, root: str) -> None:
        self._root = root

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not f"{fullname}.".startswith(f"{self._root}."):
            return None
        own = self._path_of(fullname)
        if own in REFUSED:
            raise ModuleNotFoundError(f"{fullname} is not supported: {REFUSED[own]}")
        has_parts = not own or any(other.startswith(f"{own}.") for other in OFFERED)
        if own in OFFERED or has_parts:
            return ModuleSpec(fullname, self, is_package=has_parts)
        # `from package import name` also comes here, and then says itself that the name is missing.
        raise ModuleNotFoundError(
            f"numprobe offers what msprobe's manual imports, and not {fullname}. "
            "docs/msprobe.md lists the modules.",
            name=fullname,
        )

    def exec_module(self, module: ModuleType) -> None:
        names = names_of(self._path_of(module.__name__))
        vars(module).update(names, __all__=list(names))

    def get_code(self, fullname: str) -> CodeType:
        """For ``python -m``."""
        source = OFFERED[self._path_of(fullname)].split()[0]
        return compile(f"from {_PACKAGE}.{source} import main; main()", fullname, "exec")

    def _path_of(self, fullname: str) -> str:
        return fullname[len(self._root) + 1 :]


def install(root: str = "msprobe") -> None:
    """An installed msprobe is hidden, and this package's own files are not."""
    sys.meta_path.insert(len(sys.meta_path) if root == _PACKAGE else 0, _Aliases(root))
