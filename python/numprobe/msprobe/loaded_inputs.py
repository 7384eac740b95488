"""The key ``load``: calls of PyTorch's modules get the inputs that an earlier dump holds."""

from __future__ import annotations

import collections
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from numprobe import _native
from numprobe.msprobe.configuration import warn
from numprobe.patch import Patch
from numprobe.silence import Silence
from numprobe.torch import private, versions


class InputLoader:
    """It serves one step. Install it after the recorder, which then sees the loaded inputs."""

    def __init__(
        self, load: _native.LoadedInputs, folder: Path, stems: Mapping[int, str], silence: Silence
    ) -> None:
        self._awaited = set(load.entries)
        self._folder = folder
        self._stems = stems  # By the id of a module.
        self._silence = silence
        self._calls: collections.Counter[str] = collections.Counter()
        self._is_on = False
        self._patch = Patch(nn.Module, "__call__", self._wrap)

    def install(self) -> None:
        self._is_on = True
        self._patch.install()

    def remove(self) -> None:
        self._is_on = False
        self._patch.remove()

    def finish(self) -> None:
        for entry in sorted(self._awaited):
            warn(f"load: the step had no call {entry}.")

    def _wrap(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def __call__(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if self._is_on and not versions.is_compiling():
                args, kwargs = self._inputs_of(module, args, kwargs)
            return original(module, *args, **kwargs)

        return private.uncompiled(__call__, callees=False)

    @private.uncompiled
    def _inputs_of(self, module: nn.Module, args: Any, kwargs: Any) -> tuple[Any, Any]:
        stem = self._stems.get(id(module), "")
        entry = f"{stem}.forward.{self._calls[stem]}"
        self._calls[stem] += 1
        if entry not in self._awaited:
            return args, kwargs
        self._awaited.remove(entry)
        self._silence.depth += 1
        try:
            return (
                [self._loaded(f"{entry}.input.{i}", value) for i, value in enumerate(args)],
                {key: self._loaded(f"{entry}.kwargs.{key}", one) for key, one in kwargs.items()},
            )
        finally:
            self._silence.depth -= 1

    def _loaded(self, name: str, own: Any) -> Any:
        if type(own) in (tuple, list):
            return type(own)(self._loaded(f"{name}.{i}", item) for i, item in enumerate(own))
        if not isinstance(own, torch.Tensor):
            return own
        try:
            memory, dtype, shape, strides = _native.read_host_tensor(self._folder / f"{name}.pt")
        except ValueError as error:
            warn(f"load: {error} The module keeps its own input.")
            return own
        kind = getattr(torch, dtype)
        flat = torch.frombuffer(memory, dtype=kind) if memory else torch.empty(0, dtype=kind)
        loaded = flat.as_strided(shape, strides).to(own.device)
        if (loaded.dtype, loaded.shape) != (own.dtype, own.shape):
            warn(
                f"load: {name} is {kind} {shape} in the dump, and {own.dtype} {[*own.shape]} here."
            )
        # A copy, since a module may change its input in place, and cannot do so with a leaf.
        return loaded.requires_grad_(own.requires_grad and loaded.is_floating_point()).clone()
