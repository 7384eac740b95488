"""Starts a recording, ends its steps and stops it, for any adapter."""

from __future__ import annotations

import os
import platform
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from numprobe import _native, operator_rules
from numprobe.adapter import Adapter, Guard
from numprobe.options import StrPath
from numprobe.saved_values import readable

#: Takes the run's folder, the encoded options and the model.
MakeAdapter = Callable[[Path, str, object], Adapter]
_Self = TypeVar("_Self", bound="BaseRecording")


class BaseRecording:
    """A ``with`` block that is recorded by the adapter that it is given."""

    def __init__(
        self, path: StrPath, model: object, options: str, make_adapter: MakeAdapter
    ) -> None:
        _native.check_options(options)
        self._make_adapter = make_adapter
        #: The run's folder.
        self.path = Path(path)
        self._model = model
        self._options = options
        self._adapter: Adapter | None = None

    def __enter__(self: _Self) -> _Self:
        if self._adapter is not None:
            raise RuntimeError("This recording is running already.")
        self._adapter = self._make_adapter(self.path, self._options, self._model)
        start(self._adapter)
        return self

    def __exit__(self, kind: object, *details: object) -> None:
        stop(self._running(), interrupted=kind is not None)
        self._adapter = None

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def step(self) -> None:
        """End the current step and begin the next."""
        advance(self._running())

    def save(self, name: str, value: object) -> None:
        """Record ``value`` whole under ``name``, and its gradient when that arrives.

        It may be a tensor, an array, a number, text, or lists, tuples and dicts of those.
        """
        adapter = self._running()
        if adapter.capture.is_active:
            with Guard(adapter.capture):
                adapter.save(name, readable(adapter.capture, value, adapter.tensor_type))

    def _running(self) -> Adapter:
        if self._adapter is None:
            raise RuntimeError("Use the recording inside `with numprobe.record(...) as run:`.")
        return self._adapter


def leave_to_parent(capture: _native.Capture) -> None:
    """Have the child of a fork leave the capture's files alone."""
    known = weakref.ref(capture)

    def abandon() -> None:
        if (inherited := known()) is not None:
            inherited.abandon()

    os.register_at_fork(after_in_child=abandon)


def start(adapter: Adapter) -> None:
    leave_to_parent(adapter.capture)
    adapter.capture.add_fact("python", platform.python_version())
    # What all ranks of one launch have in common.
    if job := os.environ.get("SLURM_JOB_ID") or os.environ.get("TORCHELASTIC_RUN_ID"):
        adapter.capture.add_fact("job", job)
    operator_rules.store_in(adapter.capture)
    adapter.follow_capture()


def advance(adapter: Adapter) -> None:
    adapter.finish_step()
    adapter.capture.next_step()
    adapter.follow_capture()


def stop(adapter: Adapter, *, interrupted: bool) -> None:
    """An ``interrupted`` step stays unfinished, so that the work that it lacks is not blamed."""
    adapter.finish_step()
    adapter.capture.close(interrupted)
    adapter.follow_capture()
