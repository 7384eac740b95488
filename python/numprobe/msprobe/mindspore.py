"""In place of ``msprobe.mindspore``."""

from __future__ import annotations

from typing import Any

import mindspore
from mindspore.train import Callback

from numprobe.msprobe.debugger import Debugger
from numprobe.msprobe.mindspore_dropout import remove_dropout
from numprobe.msprobe.mindspore_frontend import MindSporeFrontend
from numprobe.msprobe.mindspore_saving import save, save_grad, step
from numprobe.msprobe.seeds import seed_python
from numprobe.msprobe.trainer import TrainerMon

__all__ = [
    "MsprobeInitStep",
    "MsprobeStep",
    "PrecisionDebugger",
    "TrainerMon",
    "save",
    "save_grad",
    "seed_all",
    "step",
]

#: msprobe has modules below this one. `aliases` finds them.
__path__: list[str] = []


class PrecisionDebugger(Debugger):
    __doc__ = Debugger.__doc__
    _make_frontend = MindSporeFrontend


class MsprobeStep(Callback):  # type: ignore[misc]
    """Starts and ends a debugger's step with each step of ``Model.train``."""

    def __init__(self, debugger: PrecisionDebugger) -> None:
        super().__init__()
        self.debugger = debugger

    def on_train_step_begin(self, run_context: Any) -> None:
        self.debugger.start()

    def on_train_step_end(self, run_context: Any) -> None:
        self.debugger.stop()
        self.debugger.step()


class MsprobeInitStep(Callback):  # type: ignore[misc]
    """Numbers the debugger's steps as ``Model.train`` does when it resumes."""

    def on_train_begin(self, run_context: Any) -> None:
        PrecisionDebugger.set_init_step(run_context.original_args().cur_step_num)


def seed_all(seed: int = 1234, mode: bool = False, rm_dropout: bool = False) -> None:
    """Seed Python, NumPy and MindSpore.

    Args:
        mode: Demand deterministic algorithms.
        rm_dropout: Have dropout drop nothing, in the cells that are made from now on.
    """
    seed_python(seed, mode=mode, rm_dropout=rm_dropout)
    mindspore.set_seed(seed)
    mindspore.manual_seed(seed)
    if mode and mindspore.get_context("deterministic") != "ON":  # It can be set only once.
        mindspore.set_deterministic(True)
    if rm_dropout:
        remove_dropout()
