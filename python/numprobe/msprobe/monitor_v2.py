"""``TrainerMonitorV2``."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from numprobe import _native
from numprobe.frameworks import framework_of
from numprobe.msprobe.collective_sites import CollectiveSites
from numprobe.msprobe.configuration import warn
from numprobe.options import StrPath
from numprobe.training_monitor import Monitor

__all__ = ["TrainerMonitorV2"]

_FRAMEWORKS = {
    **dict.fromkeys(["pytorch", "pt", "torch"], "pytorch"),
    **dict.fromkeys(["mindspore", "ms"], "mindspore"),
}


class TrainerMonitorV2:
    """Monitors as a configuration file of msprobe's second monitor says, and writes its sheets.

    Raises:
        ValueError: The file cannot be read, or a value is wrong.
    """

    def __init__(self, config_path: StrPath, fr: str | None = None) -> None:
        self._config = _native.MonitorV2Config.read(Path(config_path))
        for message in self._config.warnings:
            warn(f"{config_path}: {message}")
        self._framework = (fr or self._config.framework).strip().lower()
        if self._framework and self._framework not in _FRAMEWORKS:
            raise ValueError(f"framework takes 'pytorch' or 'mindspore', not {self._framework!r}.")
        self._sites = CollectiveSites(self._config.code_lines, self._config.only_lists_collectives)
        self._monitor: Monitor | None = None
        self._follows_optimizer = False

    def start(self, model: object = None, optimizer: object = None, **context: Any) -> None:
        """Begin. ``grad_acc_steps`` or ``micro_batch_number`` fills the column micro_step."""
        self.stop()
        stated = context.pop("micro_batch_number", context.pop("grad_acc_steps", None))
        for name in context:
            warn(f"{name} has no effect.")
        found = framework_of([optimizer] if model is None else model)
        if _FRAMEWORKS.get(self._framework, found) != found:
            warn(f"framework has no effect: the model is one of {found}.")
        options = json.loads(self._config.monitor_options())
        self._monitor = Monitor(Path(self._config.output_dir, "trace"), model, optimizer, options)
        self._monitor.watch.admits_collective = self._sites.admits
        self._monitor.on_step = self._sites.print_if_grown
        has_stages = isinstance(model, (list, tuple))
        _native.write_as_monitor_v2(self._monitor.engine, self._config, has_stages, stated)
        self._follows_optimizer = optimizer is not None and self._config.follows_optimizer

    def step(self) -> None:
        """End the step, unless the optimizer does that."""
        if self._monitor is None:
            raise RuntimeError("Call start first.")
        if not self._follows_optimizer:
            self._monitor.step()

    def stop(self) -> None:
        if self._monitor is not None:
            self._monitor.close()
