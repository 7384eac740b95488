"""What a debugger does between its construction and the end of the process."""

from __future__ import annotations

import atexit
import glob
import json
import multiprocessing.util
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from numprobe import _native
from numprobe.adapter import Adapter
from numprobe.imports import after_import
from numprobe.models import checked_roots, named_modules
from numprobe.msprobe.api_calls import ApiCalls
from numprobe.msprobe.configuration import Configuration, kernel_options, trace_options, warn
from numprobe.msprobe.dump import Dump
from numprobe.msprobe.frontend import Frontend, InputLoader
from numprobe.options import encode
from numprobe.patch import Patch, turn
from numprobe.training_monitor import Monitor

_MEGATRON = "megatron.core.pipeline_parallel.schedules"


class Session:
    def __init__(self, frontend: Frontend, configuration: Configuration, model: object) -> None:
        self.apis = ApiCalls(frontend)
        self.step = 0
        #: Whether a data loader, and not the user, starts and ends the steps.
        self.follows_loader = False
        self._frontend = frontend
        self._configuration = configuration
        self._model = model
        self._rank: int | None = None
        self._dump: Dump | None = None
        self._settings: object = None  # What the dump was opened for.
        self._folders: set[Path] = set()
        self._process = os.getpid()
        self._is_in_unit = False
        self._scheduled_tokens: Mapping[str, int] = {}
        self._kernels: Adapter | None = None
        self._has_started = False
        self._monitor: Monitor | None = None
        self._patches: list[Patch] = []
        self._loader: InputLoader | None = None  # Of this step.
        config = configuration.current
        if config.level == "L2":
            options = encode(kernel_options(config))
            self._kernels = frontend.kernel_adapter(Path(config.dump_path), options)
        elif config.has_apis and not frontend.hide_from_compiler(self.apis):
            self.apis.install()  # A model that is built from now on may keep such a function.
        self._cancel_marks = after_import(_MEGATRON, self._mark_micro_steps)
        atexit.register(self.close)
        # The children of multiprocessing leave without running atexit.
        multiprocessing.util.Finalize(None, self.close, exitpriority=0)

    def start(self, model: object, token_range: Sequence[int] | None, rank: int | None) -> None:
        if model is not None:
            checked_roots(model, self._frontend.anatomy)
            self._model = model
        self._rank = self._rank if rank is None else rank
        for api in self._frontend.custom_operators(
            self._configuration.current.custom_op_namespaces
        ):
            self.apis.add(api)
        self._pause_loading()
        if self._kernels is not None:
            self._switch_kernels(self._kernels, True)
        elif (dump := self._chosen_dump()) and self._configuration.current.level != "debug":
            dump.take_names_from(self._model)
            if token_range is None:
                # Many of MindSpore's cells call only primitives, which are found through a model.
                if self._model is None and self._frontend.name != "pytorch":
                    dump.report_models_to(dump.add_callables_in)
                dump.resume(self.step, self._scheduled_tokens)
            else:
                dump.report_models_to(self._token_counter(dump, *token_range))
        self._resume_loading()

    def choose_request(self, scheduled_tokens: Mapping[str, int] | None) -> None:
        """For the next ``start``."""
        self._scheduled_tokens = dict(scheduled_tokens or {})

    def stop(self) -> None:
        self._pause_loading()
        self.end_unit()
        if self._kernels is not None:
            self._switch_kernels(self._kernels, False)
        elif self._dump is not None and self._configuration.current.level != "debug":
            self._dump.pause()
            self._dump.report_models_to(None)
            self._dump.write()

    def go_to_step(self, number: int) -> None:
        self.stop()
        if self._dump is not None and self.step in self._dump.steps:
            self._dump.end_step()
        if (loader := self._loader) is not None:
            self._loader = None
            loader.finish()
        self.step = number

    def save(self, name: str, value: object, with_gradient: bool) -> None:
        if self._configuration.current.level != "debug":
            warn(f"{name!r} is not saved: that needs the level 'debug'.")
        elif dump := self._chosen_dump():
            dump.save(self.step, name, value, with_gradient)

    def probe_gradients(self, subject: object) -> None:
        config = self._configuration.current
        if config.task != "grad_probe":
            warn("monitor does nothing: it needs the task 'grad_probe'.")
            return
        is_optimizer = self._frontend.name == "mindspore"
        model, optimizer = (None, subject) if is_optimizer else (subject, None)
        options = json.loads(_native.grad_probe_options(config)) | {"overwrite": True}
        self._monitor = Monitor(config.dump_path, model, optimizer, options)
        _native.write_as_grad_probe(self._monitor.engine, config)

    def begin_unit(self, module: object, name: str) -> None:
        self.end_unit()
        if self._dump is not None:
            self._is_in_unit = True
            self.apis.silence.depth += 1
            self._dump.mark("module_dump", **{"label": name, "class": type(module).__name__})

    def end_unit(self) -> None:
        if self._is_in_unit and self._dump is not None:
            self._is_in_unit = False
            self.apis.silence.depth -= 1
            self._dump.mark("module_dump", label="")

    def keep(self, patch: Patch) -> None:
        """Install it until the session closes."""
        self._patches.append(patch)
        patch.install()

    def close(self) -> None:
        self._pause_loading()
        self._close_dump()
        self._cancel_marks()
        if self._monitor is not None:
            self._monitor.close()
        turn([self.apis, *self._patches], False)

    def _close_dump(self) -> None:
        dump, self._dump = self._dump, None
        if dump is not None and os.getpid() == self._process:
            # Python sets this when an exception ends the script.
            dump.close(interrupted=hasattr(sys, "last_value"))

    def _chosen_dump(self) -> Dump | None:
        """The dump for this step and rank, or None if they are not chosen."""
        configuration = self._configuration
        if configuration.refresh() and self._dump is not None:
            self._dump.pause()
            self._dump.write()
            self._dump.configure(configuration.current)
        config = configuration.current
        rank = self._own_rank()
        if (
            config.task == "grad_probe"
            or not configuration.is_sound
            or (config.load is not None and not config.load.is_dumped)
            or not config.chooses(self.step, rank)
        ):
            return None
        options = trace_options(config, self._stems() if self._model else None)
        settings = config.dump_path, rank, options
        if self._dump is None or settings != self._settings or self._dump.holds_earlier(self.step):
            self._close_dump()
            folder = self._free_folder(Path(config.dump_path).absolute())
            options = options | {"rank": self._rank}
            self._dump = Dump(self._frontend, self.apis, config, folder, options)
            self._settings, self._process = settings, os.getpid()
        return self._dump

    def _own_rank(self) -> int:
        return self._rank if self._rank is not None else self._frontend.rank() or 0

    def _resume_loading(self) -> None:
        config, place = self._configuration.current, (self.step, self._own_rank())
        load = config.load
        if self._loader is None and load and load.chooses(*place) and config.chooses(*place):
            if self._model is None:
                raise ValueError("The key 'load' needs the model. Give it to start.")
            try:
                folder = load.folder_for(*place)
            except ValueError as error:
                warn(f"load: {error} The modules keep their own inputs.")
                return
            stems = {id(module): stem for stem, _, module in self._modules()}
            self._loader = self._frontend.input_loader(load, folder, stems, self.apis.silence)
        if self._loader is not None:
            self._loader.install()

    def _pause_loading(self) -> None:
        if self._loader is not None:
            self._loader.remove()

    def _free_folder(self, root: Path) -> Path:
        """A trace has one set of options, and each step once. Another goes into a subfolder."""
        folder = root if root not in self._folders else root / f"trace{len(self._folders)}"
        self._folders.add(folder)
        return folder

    def _stems(self) -> Iterator[tuple[str, str]]:
        for name in self.apis.names:
            yield name, name
        for stem, path, _ in self._modules():
            if stem.count(".") > 1:
                yield stem, glob.escape(path) or "*"

    def _modules(self) -> Iterator[tuple[str, str, object]]:
        """Each with how the names of its entries begin, and with its path."""
        word = "Cell" if self._frontend.name == "mindspore" else "Module"
        anatomy = self._frontend.anatomy
        for given, path, module in named_modules(checked_roots(self._model, anatomy), anatomy):
            yield ".".join(filter(None, [word, given, type(module).__name__])), path, module

    def _token_counter(self, dump: Dump, first: int, last: int) -> Callable[[object], None]:
        roots = checked_roots(self._model, self._frontend.anatomy).values()
        calls = 0

        def count(module: object) -> None:
            nonlocal calls
            if roots and all(module is not root for root in roots):
                return
            if calls == first:
                dump.resume(self.step, self._scheduled_tokens)
            elif calls == last + 1:
                dump.pause()
            calls += 1

        return count

    def _switch_kernels(self, kernels: Adapter, on: bool) -> None:
        kernels.finish_step()
        if self._has_started and not on:
            self._frontend.require_graphs()
        self._has_started = on
        kernels.capture.go_to_step(self.step)
        kernels.capture.pause(not on)
        kernels.follow_capture()

    def _mark_micro_steps(self) -> None:
        def marking(direction: str) -> Callable[[Any], Any]:
            def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
                def micro_step(*args: Any, **kwargs: Any) -> Any:
                    if self._dump is not None:
                        self._dump.mark("micro_step", direction=direction)
                    return original(*args, **kwargs)

                return micro_step

            return wrap

        for direction in ("forward", "backward"):
            if hasattr(sys.modules[_MEGATRON], f"{direction}_step"):
                self.keep(Patch(sys.modules[_MEGATRON], f"{direction}_step", marking(direction)))
