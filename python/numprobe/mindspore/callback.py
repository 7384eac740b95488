"""Recording under ``mindspore.train.Model``."""

from __future__ import annotations

import contextlib
from typing import Any

from mindspore.train import Callback

from numprobe.lifecycle import BaseRecording
from numprobe.mindspore.adapter import make_adapter
from numprobe.options import StrPath, encode


class RecordCallback(Callback):  # type: ignore[misc]
    """Records ``Model.train`` or ``Model.eval``, one step for each of its steps.

    It takes the arguments of ``numprobe.record``.
    """

    def __init__(self, path: StrPath, model: object = None, **options: Any) -> None:
        super().__init__()
        self._recording = BaseRecording(path, model, encode(options), make_adapter)
        self._open = contextlib.ExitStack()

    def __enter__(self) -> RecordCallback:
        self._open.enter_context(self._recording)
        return self

    def __exit__(self, *details: Any) -> None:
        self._open.__exit__(*details)

    def on_train_step_end(self, run_context: Any) -> None:
        self._recording.step()

    def on_eval_step_end(self, run_context: Any) -> None:
        self._recording.step()
