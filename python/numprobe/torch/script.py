"""Records a script that knows nothing of numprobe, and finds its steps."""

from __future__ import annotations

import atexit
import multiprocessing.util
import sys
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from numprobe import recording
from numprobe.patch import Patch
from numprobe.torch import private
from numprobe.torch.adapter import TorchAdapter


class ScriptRecording:
    """Begins at the first call of a module, by when the process knows its rank.

    A step ends with each optimizer step. While the script has made no optimizer, it ends when the
    model is called again.
    """

    def __init__(self, path: Path, options: str) -> None:
        self._path = path
        self._options = options
        self._adapter: TorchAdapter | None = None
        self._first_call = Patch(nn.Module, "__call__", self._start_before)
        self._has_started = False
        self._has_optimizer = False
        self._has_stepped = False
        self._model: weakref.ref[nn.Module] | None = None

    def watch(self, from_start: bool) -> None:
        Patch(Optimizer, "add_param_group", self._note_optimizer_before).install()
        Patch(torch.amp.GradScaler, "update", self._end_skipped_step_after).install()
        if from_start:
            self._start()
        else:
            self._first_call.install()

    def _start_before(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def __call__(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling() or self._has_started or not self._start():
                return original(module, *args, **kwargs)
            return nn.Module.__call__(module, *args, **kwargs)

        return private.uncompiled(__call__, callees=False)

    @private.uncompiled
    def _start(self) -> bool:
        self._has_started = True
        self._first_call.remove()
        if torch.utils.data.get_worker_info() is not None:
            return False
        try:
            self._adapter = adapter = TorchAdapter(self._path, self._options, None)
        except (FileExistsError, ValueError) as error:
            print(f"numprobe: warning: this process is not recorded: {error}", file=sys.stderr)
            return False
        adapter.modules.on_outermost = None if self._has_optimizer else self._count_model_call
        adapter.optimizers.on_step = self._end_optimizer_step
        recording.start(adapter)
        atexit.register(self._stop)
        # The children of multiprocessing leave without running atexit.
        multiprocessing.util.Finalize(None, self._stop, exitpriority=0)
        return True

    def _stop(self) -> None:
        if self._adapter is not None:
            self._adapter.modules.on_outermost = None
            self._adapter.optimizers.on_step = None
            # Python sets this when an exception ends the script.
            recording.stop(self._adapter, interrupted=hasattr(sys, "last_value"))
            self._adapter = None

    def _advance(self) -> None:
        if self._adapter is not None:
            recording.advance(self._adapter)

    def _end_optimizer_step(self) -> None:
        self._has_stepped = True
        self._advance()

    def _count_model_call(self, module: nn.Module) -> None:
        model = self._model and self._model()
        if model is module:
            self._advance()
        elif model is None and next(module.parameters(), None) is not None:
            self._model = weakref.ref(module)

    def _note_optimizer_before(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def add_param_group(*args: Any, **kwargs: Any) -> Any:
            self._has_optimizer = True
            if self._adapter is not None:
                self._adapter.modules.on_outermost = None
            return original(*args, **kwargs)

        return add_param_group

    def _end_skipped_step_after(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def update(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            if not self._has_stepped:
                self._advance()
            self._has_stepped = False
            return result

        return update
