"""``numprobe.monitor``."""

from __future__ import annotations

import atexit
import json
import multiprocessing.util
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Literal

from numprobe import _native, lifecycle
from numprobe.adapter import Adapter
from numprobe.frameworks import framework_of, make_adapter, monitoring_of
from numprobe.models import checked_roots
from numprobe.monitoring.watch import Watch
from numprobe.options import Names, Numbers, StrPath, encode, summaries_of


class Monitor:
    """A training being monitored; ``monitor`` makes one."""

    def __init__(
        self, path: StrPath, model: object, optimizer: object, options: Mapping[str, object]
    ) -> None:
        own = dict(options)
        of_recorder = {
            key: own.pop(key, None) for key in ("steps", "ranks", "summaries", "overwrite")
        }
        encoded = encode(of_recorder | {"level": "module"})
        _native.check_monitor_options(encode(own))
        given = list(optimizer) if isinstance(optimizer, (list, tuple)) else [optimizer]
        optimizers = [one for one in given if one is not None]
        self._framework = framework_of(optimizers if model is None else model)
        framework = monitoring_of(self._framework)
        anatomy, bridge = framework.Anatomy(), framework.Bridge(summaries_of(encoded))
        roots = checked_roots(model, anatomy)
        framework.check(roots, optimizers)
        #: The run's folder.
        self.path = Path(path).absolute()
        #: Called after each step.
        self.on_step: Callable[[], None] | None = None
        self._model = model
        rank, size = framework.rank_and_world_size()
        self.capture = capture = _native.Capture(self.path, encoded, rank, size, bridge)
        self.engine = _native.Monitor(capture, self.path, encode(own))
        self.watch = Watch(capture, self.engine, anatomy, roots, bridge, self._end_step)
        self._watcher = framework.Watcher(self.watch, optimizers)
        self._can_record = bool(optimizers)
        self._recording: Adapter | None = None
        self._last_recorded = -1
        self._has_stepped = False
        self._is_closed = False
        lifecycle.leave_to_parent(capture)
        self._watcher.follow_capture()
        atexit.register(self.close)
        # The children of multiprocessing leave without running atexit.
        self._finalizer = multiprocessing.util.Finalize(None, self.close, exitpriority=0)

    def __enter__(self) -> Monitor:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def __fspath__(self) -> str:
        return str(self.path)

    def step(self) -> None:
        """End the step, unless the optimizer has done so since the last call."""
        if not self._has_stepped and not self._is_closed:
            self._watcher.observe_without_step()
        self._has_stepped = False

    def pause(self) -> None:
        """Stop looking. Steps are still counted."""
        self._switch(True)

    def resume(self) -> None:
        self._switch(False)

    def close(self) -> None:
        """Unhook, and finish the files. Leaving ``with``, or the program, does this too."""
        if self._is_closed:
            return
        self._is_closed = True
        atexit.unregister(self.close)
        self._finalizer.cancel()
        self._stop_recording()
        self._watcher.remove()
        self.watch.clear()
        self.engine.flush()
        self.capture.close(True)

    def _switch(self, is_paused: bool) -> None:
        if not self._is_closed:
            self.engine.pause(is_paused)
            self._follow()

    def _follow(self) -> None:
        if self._recording is None or self._watcher.shares_framework:
            self._watcher.follow_capture()

    def _end_step(self, is_skipped: bool) -> None:
        if self._is_closed:
            return
        self._has_stepped = True
        self.watch.clear()
        steps = self.engine.end_step(is_skipped)
        with self.watch.guard:
            if self._recording is not None and self.capture.step > self._last_recorded:
                self._stop_recording()
            elif self._recording is not None:
                lifecycle.advance(self._recording)
            elif steps is not None and self._can_record and steps[1] > self._last_recorded:
                self._start_recording(*steps)
            self._follow()
            if self.on_step is not None:
                self.on_step()

    def _start_recording(self, first: int, last: int) -> None:
        self._last_recorded = last
        folder = self.path / f"recording{first}"
        options = json.dumps({"overwrite": True, "keep_nonfinite": 1})
        if not self._watcher.shares_framework:
            self._watcher.remove()
        self._recording = make_adapter(folder, options, self._model, self._framework)
        self._recording.capture.go_to_step(self.capture.step)
        if not self._watcher.shares_framework:
            self._recording.report_to(None, lambda: self._end_step(False))
        lifecycle.start(self._recording)
        steps = f"step {first}" if first == last else f"steps {first}-{last}"
        print(f"numprobe: recording {steps} in {folder}", file=sys.stderr)

    def _stop_recording(self) -> None:
        adapter, self._recording = self._recording, None
        if adapter is not None:
            adapter.report_to(None, None)
            lifecycle.stop(adapter, interrupted=self._is_closed)


def monitor(
    path: StrPath,
    model: object,
    optimizer: object = None,
    *,
    watch: Names = ("gradients", "weights"),
    include: Names | None = None,
    exclude: Names | None = None,
    steps: Numbers | None = None,
    every: int = 1,
    ranks: Numbers | None = None,
    bounds: Iterable[float] | None = None,
    ranges: bool = False,
    directions: bool = False,
    spike: float = 10,
    ignore: Names | None = None,
    record_on_alert: int = 0,
    summaries: Literal["auto", "operators", "host"] = "auto",
    overwrite: bool = False,
) -> Monitor:
    """Watch a training from now on, into the folder ``path``. A step ends with the optimizer's.

    Args:
        model: A module, or a list or dict of modules.
        optimizer: One, or a list whose last ends the step. Without it, any optimizer counts.
        watch: Any of "gradients", "weights", "unreduced_gradients", "moments", "activations",
            "activation_gradients" and "communication"; or "all".
        include, exclude: Shell patterns for modules and parameters.
        steps, ranks: Which to watch, such as ``range(100)`` or ``"500-"``.
        every: Watch one step in so many.
        bounds: Count the elements between these, for histograms.
        ranges: Count the elements that would overflow or underflow in fp16 and fp8.
        directions: Keep the sign of each element of each gradient.
        spike: The factor from which a jump raises an alert.
        ignore: Kinds of alert to leave out.
        record_on_alert: Record the operators of so many steps after an alert.
        overwrite: Replace a run that is in ``path`` already.

    Raises:
        ValueError: An option is wrong.
        FileExistsError: ``path`` holds a run and ``overwrite`` is false.
    """
    options = {k: v for k, v in locals().items() if k not in ("path", "model", "optimizer")}
    if record_on_alert and optimizer is None:
        raise ValueError("record_on_alert needs the optimizer.")
    options["bounds"] = None if bounds is None else [float(bound) for bound in bounds]
    return Monitor(path, model, optimizer, json.loads(encode(options)))
