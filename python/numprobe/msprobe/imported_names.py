"""Reaches the functions that a program has imported by name, which patching a module does not."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any

#: A framework's own use of a function is not a call of the user's.
_LEFT_ALONE = frozenset({"torch", "torch_npu", "mindspore", "numprobe", *sys.stdlib_module_names})


class ImportedNames:
    def __init__(self) -> None:
        self._wrappers: dict[int, tuple[Any, Any]] = {}  # By the id of the original.
        self._searched: set[str] = set()
        self._places: dict[tuple[str, str], tuple[dict[str, Any], Any, Any]] = {}

    def replace(self, original: Any, wrapper: Any) -> None:
        self._wrappers.setdefault(id(original), (original, wrapper))
        self._searched.clear()

    def forget(self, original: Any) -> None:
        self.remove()
        self._wrappers.pop(id(original), None)
        self._places = {key: one for key, one in self._places.items() if one[1] is not original}
        self.install()

    def install(self) -> None:
        if len(self._searched) != len(sys.modules):
            for name, module in list(sys.modules.items()):
                if name not in self._searched:
                    self._searched.add(name)
                    self._search(name, module)
        for (_, name), (names, original, wrapper) in self._places.items():
            if names.get(name) is original:
                names[name] = wrapper

    def remove(self) -> None:
        for (_, name), (names, original, wrapper) in self._places.items():
            if names.get(name) is wrapper:
                names[name] = original

    def _search(self, module_name: str, module: object) -> None:
        # Reading the attributes of a lazy module would load it.
        if type(module) is not ModuleType or module_name.partition(".")[0] in _LEFT_ALONE:
            return
        names = vars(module)
        for name, value in list(names.items()):
            if known := self._wrappers.get(id(value)):
                self._places[module_name, name] = (names, *known)
