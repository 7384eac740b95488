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

    @contextlib.contextmanager
    def remembering(self) -> Iterator[None]:
        def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
            def impl(library: Any, operator: Any, *args: Any, **kwargs: Any) -> Any:
                name = f"aten::{operator}" if isinstance(operator, str) else operator.name()
                name = name.replace("aten::aten::", "aten::")
                if library.ns == "aten" and name not in self._kernels:
                    with contextlib.suppress(RuntimeError):
                        self._kernels[name] = private.cpu_kernel_of(name)
                return original(library, operator, *args, **kwargs)

            return impl

        patch = Patch(torch.library.Library, "impl", wrap)
        patch.install()
        try:
            yield
        finally:
            patch.remove()

    def in_use(self) -> contextlib.AbstractContextManager[object]:
        return self if self._kernels else contextlib.nullcontext()

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        return self._kernels.get(func.name(), func)(*args, **(kwargs or {}))
