"""What the program has imported, and a way to act when it imports more."""

from __future__ import annotations

import contextlib
import importlib.abc
import importlib.util
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

from numprobe.patch import Patch

#: Packages that offer PyTorch's interface on MindSpore's tensors.
IMITATIONS = ("mindtorch", "msadapter")


def has_real_torch() -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and not is_of_mindspore(getattr(torch, "Tensor", object))


def is_of_mindspore(kind: type) -> bool:
    packages = {base.__module__.partition(".")[0] for base in kind.__mro__}
    return not packages.isdisjoint({"mindspore", *IMITATIONS})


class _AfterImport(importlib.abc.MetaPathFinder):
    """Calls ``action`` once the module ``name`` has been imported."""

    def __init__(self, name: str, action: Callable[[], None]) -> None:
        self._name = name
        self._action = action
        self._searching = False

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname != self._name or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(fullname)
        finally:
            self._searching = False
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_then_act(module: ModuleType) -> None:
            execute(module)
            if self in sys.meta_path:
                sys.meta_path.remove(self)
                self._action()

        spec.loader.exec_module = execute_then_act  # type: ignore[method-assign]
        return spec


def after_import(name: str, action: Callable[[], None]) -> Callable[[], None]:
    """Call ``action`` as soon as the module ``name`` is imported. Returns what cancels that."""
    finder = _AfterImport(name, action)
    if name in sys.modules:
        action()
    else:
        sys.meta_path.insert(0, finder)
    return lambda: sys.meta_path.remove(finder) if finder in sys.meta_path else None


class PatchAfterImport:
    """A patch of a module that the program may never import."""

    def __init__(self, name: str, make: Callable[[], Patch]) -> None:
        self._name = name
        self._make = make
        self._patch: Patch | None = None
        self._cancel: Callable[[], None] | None = None

    def install(self) -> None:
        self._cancel = self._cancel or after_import(self._name, self._install_now)

    def remove(self) -> None:
        if self._cancel is not None:
            self._cancel()
            self._cancel = None
        if self._patch is not None:
            self._patch.remove()

    def _install_now(self) -> None:
        with contextlib.suppress(AttributeError):  # Another release, which lacks the name.
            self._patch = self._patch or self._make()
            self._patch.install()
