"""In place of ``msprobe.pytorch``."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from numprobe.msprobe.comparisons import compare, compare_distributed
from numprobe.msprobe.configuration import Configuration
from numprobe.msprobe.debugger import Debugger
from numprobe.msprobe.pytorch_frontend import TorchFrontend
from numprobe.msprobe.random_log import TORCH_DRAWS, RandomLog
from numprobe.msprobe.refusals import (
    AclGraphDumper,
    acl_save,
    set_fx_dump_config,
    set_ge_dump_config,
)
from numprobe.msprobe.seeds import seed_python
from numprobe.msprobe.session import Session
from numprobe.msprobe.trainer import TrainerMon
from numprobe.options import StrPath
from numprobe.patch import Patch
from numprobe.torch import private, versions

__all__ = [
    "AclGraphDumper",
    "PrecisionDebugger",
    "TrainerMon",
    "acl_save",
    "compare",
    "compare_distributed",
    "module_dump",
    "module_dump_end",
    "random_save",
    "seed_all",
    "set_fx_dump_config",
    "set_ge_dump_config",
]

#: msprobe has modules below this one. `aliases` finds them.
__path__: list[str] = []

_DROPOUTS = ("dropout", "dropout1d", "dropout2d", "dropout3d")


class PrecisionDebugger(Debugger):
    __doc__ = Debugger.__doc__
    _make_frontend = TorchFrontend

    def _prepare(self, session: Session, configuration: Configuration) -> None:
        if not configuration.current.enable_dataloader:
            return
        has_begun = False

        def around(original: Callable[..., Any]) -> Callable[..., Any]:
            def __next__(iterator: Any) -> Any:
                nonlocal has_begun
                if has_begun:
                    session.go_to_step(session.step + 1)
                has_begun = False  # The fetch that ends an epoch begins no step.
                batch = original(iterator)
                has_begun = True
                session.start(None, None, None)
                return batch

            return __next__

        session.follows_loader = True
        session.keep(private.patch_data_loader(around))


def module_dump(module: nn.Module, dump_name: str) -> None:
    """Until ``module_dump_end``, give only ``module`` entries, under ``dump_name``."""
    if not isinstance(module, nn.Module):
        raise TypeError(f"module takes a torch.nn.Module, not {type(module).__name__}.")
    if not isinstance(dump_name, str) or not dump_name:
        raise TypeError(f"dump_name takes a text, not {dump_name!r}.")
    PrecisionDebugger._running().begin_unit(module, dump_name)


def module_dump_end() -> None:
    PrecisionDebugger._running().end_unit()


def random_save(output_path: StrPath = "./output") -> None:
    """From now on, list each call of a random function of Python, NumPy or PyTorch, with its stack.

    The sheet is ``random_rankR_TIME.csv``, or ``random_procPID_TIME.csv`` without a process group.
    Later calls do nothing.
    """
    RandomLog.running = RandomLog.running or RandomLog(Path(output_path).absolute())


def seed_all(
    seed: int = 1234, mode: bool = False, rm_dropout: bool = False, is_enhanced: bool = False
) -> None:
    """Seed Python, NumPy and PyTorch on every device.

    Args:
        mode: Demand deterministic algorithms.
        rm_dropout: Have the dropout functions drop nothing.
        is_enhanced: Have PyTorch's random functions leave the generators as they found them.
    """
    seed_python(seed, mode=mode, rm_dropout=rm_dropout, is_enhanced=is_enhanced)
    torch.manual_seed(seed)
    if mode:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(mode)
    torch.backends.cudnn.deterministic = True
    torch.backends.cudnn.benchmark = False
    for name in _DROPOUTS if rm_dropout else ():
        Patch(functional, name, _dropping_nothing).install()
    for name in TORCH_DRAWS.split() if is_enhanced else ():
        Patch(torch, name, _keeping_state).install()


def _dropping_nothing(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def dropout(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
        return original(input, 0.0, training, inplace)

    return dropout


def _keeping_state(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def draw(*args: Any, **kwargs: Any) -> Any:
        with versions.kept_generators():
            return original(*args, **kwargs)

    return draw
