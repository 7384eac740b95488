"""``TrainerMon``, as both frameworks have it."""

from __future__ import annotations

import datetime
import json
import os
import uuid
from pathlib import Path
from typing import Any

from numprobe import _native
from numprobe.frameworks import framework_of, monitoring_of
from numprobe.msprobe.configuration import warn
from numprobe.options import StrPath
from numprobe.training_monitor import Monitor

_SHANGHAI = datetime.timezone(datetime.timedelta(hours=8))


class TrainerMon:
    """Monitors as a configuration file of msprobe's says, and writes that tool's sheets.

    Raises:
        ValueError: The file cannot be read, or a value is wrong.
    """

    def __init__(
        self,
        config_file_path: StrPath,
        process_group: object = None,
        params_have_main_grad: bool = True,
        opt_ty: object = None,
    ) -> None:
        self._file = Path(config_file_path).absolute()
        self._stamp = self._file.stat().st_mtime_ns if self._file.exists() else 0
        self._config = self._read()
        self._is_dynamic = os.environ.get("DYNAMIC_MONITOR", "").lower() == "true"
        self._root = Path(os.environ.get("MONITOR_OUTPUT_DIR", "monitor_output")).absolute()
        self._subject: tuple[object, object] = None, None
        self._monitor: Monitor | None = None

    def set_monitor(
        self,
        model: object,
        optimizer: object = None,
        grad_acc_steps: Any = 1,
        tp_group: object = None,
        dp_group: object = None,
        start_iteration: int = 0,
    ) -> None:
        """Begin. Micro-steps are counted, so their number and the groups are not needed."""
        if isinstance(optimizer, int):  # 8.x has them the other way round.
            optimizer = None if isinstance(grad_acc_steps, int) else grad_acc_steps
        self._subject = model, optimizer
        self._begin(start_iteration, is_on=not self._is_dynamic)

    monitor_gnorm_with_ad = set_monitor

    def close(self) -> None:
        if self._monitor is not None:
            self._monitor.close()

    def _read(self) -> _native.TrainerConfig:
        config = _native.TrainerConfig.read(self._file)
        for message in config.warnings:
            warn(f"{self._file}: {message}")
        return config

    def _begin(self, step: int, is_on: bool) -> None:
        self.close()
        model, optimizer = self._subject
        framework = framework_of(model)
        rank = monitoring_of(framework).rank_and_world_size()[0]
        now = datetime.datetime.now(_SHANGHAI)
        folder = self._root / f"{now:%b%d_%H-%M-%S}-rank{rank}-{uuid.uuid4().hex[:8]}"
        has_stages = isinstance(model, (list, tuple))
        options = json.loads(self._config.monitor_options(step, has_stages))
        self._monitor = monitor = Monitor(folder, model, optimizer, options)
        monitor.watch.reads_moments_first = True
        monitor.engine.go_to_step(step)
        dtypes = "torch." if framework == "pytorch" else ""
        _native.write_as_trainer(monitor.engine, self._config, folder, has_stages, dtypes)
        monitor.resume() if is_on else monitor.pause()
        if self._is_dynamic:
            monitor.on_step = lambda: self._follow_file(monitor)

    def _follow_file(self, monitor: Monitor) -> None:
        stamp, self._stamp = self._stamp, self._file.stat().st_mtime_ns
        if stamp == self._stamp:
            return
        try:
            self._config = self._read()
        except ValueError as error:
            warn(f"{error} The monitor stays as it is.")
            return
        if self._config.has("dynamic_on"):
            self._begin(monitor.capture.step, is_on=True)
        else:
            monitor.pause()
