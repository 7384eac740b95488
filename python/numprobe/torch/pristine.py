"""Keeps the reference from using CPU kernels that the user's code has replaced."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from numprobe.patch import Patch
from numprobe.torch import private


class PristineKernels(private.PassiveMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        #: Those that were replaced before numprobe came can only be spelt out in other operators.
        self._kernels: dict[str, Callable[..., Any]] = private.decompositions_of_replaced()
        #: The later ones are registered in a library of ours, which can be taken out again.
        self._replacements: list[tuple[Any, Any, dict[str, Any]]] = []
        self._library: Any = None

    @contextlib.contextmanager
    def remembering(self) -> Iterator[None]:
        def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
            def impl(
                library: Any, op_name: Any, fn: Any, dispatch_key: str = "", **more: Any
            ) -> None:
                key = dispatch_key or library.dispatch_key
                if library.ns != "aten" or key != "CPU" or library is self._library:
                    return original(library, op_name, fn, dispatch_key, **more)  # type: ignore[no-any-return]
                self._replacements.append((op_name, fn, more))
                return self._register(self._replacements[-1:])

            return impl

        patch = Patch(torch.library.Library, "impl", wrap)
        patch.install()
        try:
            yield
        finally:
            patch.remove()

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        if self._library is not None:
            private.unregister(self._library)
        self._library = None
        try:
            with self if self._kernels else contextlib.nullcontext():
                yield
        finally:
            self._register(self._replacements)

    def _register(self, replacements: list[tuple[Any, Any, dict[str, Any]]]) -> None:
        self._library = self._library or torch.library.Library("aten", "IMPL")
        for operator, kernel, options in replacements:
            self._library.impl(operator, kernel, "CPU", **options)

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        return self._kernels.get(func.name(), func)(*args, **(kwargs or {}))
