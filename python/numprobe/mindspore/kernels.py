"""Level "kernel": MindSpore itself dumps the kernels of its compiled graphs."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from pathlib import Path

import mindspore

from numprobe import _native
from numprobe._native import Capture
from numprobe.mindspore import private
from numprobe.mindspore.collectives import rank_and_world_size
from numprobe.mindspore.tensors import MindSporeBridge

_CONFIGURATION = "MINDSPORE_DUMP_CONFIG"
STEP_HOOKS_LIBRARY = Path(_native.__file__).with_name("libnumprobe_step_hooks.so")


class KernelAdapter:
    tensor_type: type = private.Tensor

    def __init__(self, path: Path, options: str) -> None:
        if _CONFIGURATION in os.environ and "NUMPROBE_RUN" not in os.environ:
            raise ValueError(
                f"MindSpore reads its dump configuration once per process, and {_CONFIGURATION} is "
                "set already. Record kernels in a new process."
            )
        rank, world_size = rank_and_world_size()
        device = mindspore.get_context("device_target")
        configuration, wants_step_hooks = _native.configure_kernel_dump(path, options, rank, device)
        self.capture = Capture(path, options, rank, world_size, MindSporeBridge())
        self._path = path
        self._step = 0
        self._switch: private.KernelDumpSwitch | None = None
        self._counts_steps = True
        if not self.capture.is_open:  # This rank is not chosen.
            self._counts_steps = False
            return
        os.environ[_CONFIGURATION] = os.fspath(configuration)
        if wants_step_hooks:
            os.environ["MS_HOOK_ENABLE"] = "on"
            os.environ["HOOK_TOOL_PATH"] = os.fspath(STEP_HOOKS_LIBRARY)
            os.environ["NUMPROBE_STEP_HOOKS_RUN"] = os.fspath(path.absolute() / "steps")

    def report_to(
        self, on_model: Callable[[object], None] | None, on_step: Callable[[], None] | None
    ) -> None:
        """A script's steps cannot be seen from here, so MindSpore goes on counting them."""
        self._counts_steps = False

    def finish_step(self) -> None:
        if self._counts_steps:
            private.wait_for_kernels()

    def follow_capture(self) -> None:
        if not self._counts_steps:
            return
        self._switch = switch = self._switch or private.KernelDumpSwitch()
        step = self.capture.step if self.capture.is_open else _native.STEP_PAST_ANY_DUMP
        switch.advance(step - self._step)
        self._step = step
        switch.turn(self.capture.is_active)
        if not self.capture.is_open and not any(self._path.glob("*/*/*/*/*")):
            print(f"numprobe: warning: {_native.NO_KERNEL_WAS_DUMPED}", file=sys.stderr)

    def save(self, name: str, value: object) -> None:
        print(f"numprobe: warning: level 'kernel' cannot save {name!r}.", file=sys.stderr)
