"""``TrainerMon``, as both frameworks have it."""

from __future__ import annotations

import json
import os
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from numprobe import _native
from numprobe.frameworks import framework_of, monitoring_of
from numprobe.msprobe.collective_sites import CollectiveSites
from numprobe.msprobe.configuration import warn
from numprobe.msprobe.feature_hooks import FeatureHooks
from numprobe.msprobe.model_outline import ModelOutline
from numprobe.msprobe.monitor_sheets import rank_folders, time_tag
from numprobe.options import StrPath
from numprobe.training_monitor import Monitor

#: By the tag of a tensor, such as "0:fc.weight/rank0/grad_reduced", and by the op.
Metrics = dict[str, dict[str, float]]


class _Output:
    """One folder of sheets. When other things are to be watched, a new monitor takes it over."""

    def __init__(
        self,
        config: _native.TrainerConfig,
        folder: Path,
        model: object,
        optimizer: object,
        step: int,
    ) -> None:
        self.folder = folder
        self.has_stages = isinstance(model, (list, tuple))
        self._subject = model, optimizer
        self._first_step = step
        dtypes = "torch." if framework_of(model) == "pytorch" else ""
        self.files = _native.TrainerFiles(config, folder, self.has_stages, dtypes)
        self._options = config.monitor_options(step, self.has_stages)
        self.monitor = self._open(step)
        watch = self.monitor.watch
        self.files.learn_names([name for name, _ in (*watch.modules(), *watch.parameters())])

    def follow(self, config: _native.TrainerConfig) -> bool:
        """Between two steps. Returns whether there is a new monitor."""
        options = config.monitor_options(self._first_step, self.has_stages)
        if options == self._options:
            return False
        self._options, step = options, self.monitor.capture.step
        self.monitor.close()
        self.monitor = self._open(step)
        return True

    def _open(self, step: int) -> Monitor:
        path = self.folder
        if path.exists():  # A trace has one set of options.
            path = path / f"trace{len([*path.glob('trace*/')]) + 1}"
        monitor = Monitor(path, *self._subject, json.loads(self._options))
        monitor.watch.reads_moments_first = True
        monitor.engine.go_to_step(step)
        self.files.follow(monitor.engine)
        return monitor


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
        _warn_of_unused({"process_group": process_group, "opt_ty": opt_ty})
        self._file = Path(config_file_path).absolute()
        self._stamp = self._file.stat().st_mtime_ns if self._file.exists() else 0
        self._config, self._sites = self._read()
        self._reads_main_gradients = bool(params_have_main_grad)
        self._features: FeatureHooks | None = None
        self._is_dynamic = os.environ.get("DYNAMIC_MONITOR", "").lower() == "true"
        self._root = Path(os.environ.get("MONITOR_OUTPUT_DIR", "monitor_output")).absolute()
        self._model: object = None
        self._optimizer: object = None
        self._output: _Output | None = None
        self._outline: ModelOutline | None = None
        self._is_on = False

    def set_wrapped_optimizer(self, optimizer: object) -> None:
        """For a ``set_monitor`` that is given none."""
        self._optimizer = optimizer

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
        _warn_of_unused({"tp_group": tp_group, "dp_group": dp_group})
        if isinstance(optimizer, int):  # 8.x has them the other way round.
            optimizer = None if isinstance(grad_acc_steps, int) else grad_acc_steps
        self._model = model
        self._optimizer = self._optimizer if optimizer is None else optimizer
        self._begin(start_iteration, not self._is_dynamic or self._config.has("dynamic_on"))

    monitor_gnorm_with_ad = set_monitor

    @property
    def ops(self) -> list[str]:
        """The statistics in the sheets. Setting them acts from the running step on."""
        return self._config.ops

    @ops.setter
    def ops(self, names: Sequence[str]) -> None:
        self._config.ops = [names] if isinstance(names, str) else list(names)
        self._reconfigure()

    def reload_xy(self, xy_distribution: bool = False) -> None:
        """Switch the monitoring of activations: between steps at once, else from the next."""
        self._config.set("xy_distribution", bool(xy_distribution))
        self._reconfigure()

    def generate_wgrad_metrics(
        self, post_grad_dict: Mapping[str, object] | None = None
    ) -> tuple[Metrics, Metrics]:
        """The statistics of the parameters' gradients, after and before their reduction.

        They are those of the running step so far, or between steps those of the last.

        Args:
            post_grad_dict: Gradients by their parameters' names, in place of those that they hold.
        """
        monitor = self._running().monitor
        bridge, measured = monitoring_of(framework_of(self._model)).Bridge(), {}
        held = ((name, monitor.watch.gradient_of(one)) for name, one in monitor.watch.parameters())
        for name, gradient in post_grad_dict.items() if post_grad_dict else held:
            if isinstance(gradient, bridge.tensor_type):
                host = bridge.to_host(gradient)
                if one := monitor.engine.measure(_native.Quantity.GRADIENT, bridge.describe(host)):
                    measured[name] = one
        metrics = self._running().files.metrics(monitor.engine, measured)
        return metrics.get("grad_reduced", {}), metrics.get("grad_unreduced", {})

    def generate_xy_metrics(self) -> tuple[Metrics, Metrics]:
        """The same for the modules' inputs and outputs, and for the gradients of those."""
        output = self._running()
        metrics = output.files.metrics(output.monitor.engine, {})
        return metrics.get("actv", {}), metrics.get("actv_grad", {})

    def close(self) -> None:
        self._finish_outline()
        self._unhook_features()
        if self._output is not None:
            self._output.monitor.close()

    def _running(self) -> _Output:
        if self._output is None:
            raise RuntimeError("Call set_monitor first.")
        return self._output

    def _read(self) -> tuple[_native.TrainerConfig, CollectiveSites]:
        config = _native.TrainerConfig.read(self._file)
        for message in config.warnings:
            warn(f"{self._file}: {message}")
        return config, CollectiveSites(config.code_lines, config.has("cc_log_only"))

    def _begin(self, step: int, is_on: bool) -> None:
        self.close()
        rank = monitoring_of(framework_of(self._model)).rank_and_world_size()[0]
        self._output = _Output(self._config, self._folder(rank), self._model, self._optimizer, step)
        self._is_on = is_on
        if self._config.has("ur_distribution") and framework_of(self._model) != "pytorch":
            warn("the key 'ur_distribution' has no effect: it is for PyTorch's optimizers.")
        self._attach(self._output.monitor)
        if is_on and (self._config.has("print_struct") or self._config.has("stack_info")):
            has_stages, modules = self._output.has_stages, self._output.monitor.watch.modules()
            self._outline = ModelOutline(
                (path.replace(".", ":", 1) if has_stages else f"0:{path}", module)
                for path, module in modules
            )

    def _folder(self, rank: int) -> Path:
        if self._config.appended:
            first, last = self._config.appended
            if own := [path for of, path in rank_folders(self._root, first, last) if of == rank]:
                return own[-1]
            warn(f"append_output names no folder of rank {rank} in {self._root}, so one is made.")
        return self._root / f"{time_tag()}-rank{rank}-{uuid.uuid4().hex[:8]}"

    def _attach(self, monitor: Monitor) -> None:
        monitor.resume() if self._is_on else monitor.pause()
        monitor.on_step = self._after_step
        monitor.watch.reads_main_gradients = self._reads_main_gradients
        monitor.watch.reads_adam_steps = self._config.has("ur_distribution")
        monitor.watch.admits_collective = self._sites.admits
        self._unhook_features()
        if self._is_on and self._config.feature_targets:
            framework = monitoring_of(framework_of(self._model))
            files = self._running().files
            self._features = FeatureHooks(self._config, files, monitor.watch, framework)

    def _unhook_features(self) -> None:
        features, self._features = self._features, None
        if features is not None:
            features.close()

    def _reconfigure(self) -> None:
        if (output := self._output) is None or not output.monitor.capture.is_open:
            return
        output.files.configure(self._config)
        if output.monitor.engine.is_between_steps() and output.follow(self._config):
            self._attach(output.monitor)

    def _after_step(self) -> None:
        self._finish_outline()
        self._sites.print_if_grown()
        if self._features is not None:
            self._features.end_step()
        if self._is_dynamic:
            self._follow_file(self._running().monitor)
        if self._is_on:
            self._reconfigure()

    def _finish_outline(self) -> None:
        outline, self._outline = self._outline, None
        if outline is None:
            return
        outline.close()
        output = self._running()
        if self._config.has("stack_info"):
            outline.write_stacks(output.folder / "stack_info.csv")
        if self._config.has("print_struct"):
            path = (
                self._root / f"module_struct/rank{output.monitor.capture.rank}/module_struct.json"
            )
            outline.write_structure(path)
            warn(f"print_struct wrote {path}. Unlike under msprobe, the training goes on.")

    def _follow_file(self, monitor: Monitor) -> None:
        stamp, self._stamp = self._stamp, self._file.stat().st_mtime_ns
        if stamp == self._stamp:
            return
        try:
            self._config, self._sites = self._read()
        except ValueError as error:
            warn(f"{error} The monitor stays as it is.")
            return
        if self._config.has("dynamic_on"):
            self._begin(monitor.capture.step, is_on=True)
        else:
            self._is_on = False
            monitor.pause()


def _warn_of_unused(arguments: Mapping[str, object]) -> None:
    for name in (name for name, value in arguments.items() if value is not None):
        warn(f"{name} has no effect: each rank writes the statistics of what it holds.")
