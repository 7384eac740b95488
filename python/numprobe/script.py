"""Records a script that knows nothing of numprobe, and finds its steps."""

from __future__ import annotations

import atexit
import multiprocessing.util
import sys
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numprobe import lifecycle
from numprobe.adapter import Adapter
from numprobe.lifecycle import MakeAdapter
from numprobe.models import Anatomy, has_weights
from numprobe.patch import Switch


class ScriptRecording:
    """Begins at the first call of a module, by when the process knows its rank and its framework.

    A step ends with each optimizer step. While the script has made no optimizer, it ends when the
    model is called again.
    """

    def __init__(self, path: Path, options: str, from_start: bool) -> None:
        self.path = path
        self.options = options
        self.from_start = from_start
        self._has_started = False
        self._triggers: list[Switch] = []
        self._adapter: Adapter | None = None
        self._anatomy: Anatomy | None = None
        self._has_optimizer = False
        self._has_stepped = False
        self._model: weakref.ref[object] | None = None

    def start_with(self, trigger: Switch) -> None:
        """Install a patch that calls ``start``. All such patches go when one of them does."""
        if not self._has_started:
            self._triggers.append(trigger)
            trigger.install()

    def starter(
        self, make_adapter: MakeAdapter, anatomy: Anatomy, is_data_worker: Callable[[], bool]
    ) -> Callable[[], bool]:
        """A function that starts the recording, and returns whether this call of it did."""
        return lambda: (
            self._stop_waiting() and not is_data_worker() and self._start(make_adapter, anatomy)
        )

    def start_before(
        self,
        start: Callable[[], bool],
        call_again: Callable[..., Any],
        is_tracing: Callable[[], bool] = lambda: False,
    ) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
        """Wraps a ``__call__``. The call that starts the recording is made again, to be seen."""

        def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
            def __call__(callee: object, /, *args: Any, **kwargs: Any) -> Any:
                has_begun = not (is_tracing() or self._has_started) and start()
                return (call_again if has_begun else original)(callee, *args, **kwargs)

            return __call__

        return wrap

    def _start(self, make_adapter: MakeAdapter, anatomy: Anatomy) -> bool:
        try:
            self._adapter = make_adapter(self.path, self.options, None)
        except (FileExistsError, ValueError) as error:
            print(f"numprobe: warning: this process is not recorded: {error}", file=sys.stderr)
            return False
        self._anatomy = anatomy
        self._listen()
        lifecycle.start(self._adapter)
        atexit.register(self._stop)
        # The children of multiprocessing leave without running atexit.
        multiprocessing.util.Finalize(None, self._stop, exitpriority=0)
        return True

    def _stop_waiting(self) -> bool:
        """Stop waiting for a first call. Returns whether it was still waiting."""
        was_waiting, self._has_started = not self._has_started, True
        while self._triggers:
            self._triggers.pop().remove()
        return was_waiting

    def note_optimizer_before(self, original: Callable[..., Any]) -> Callable[..., Any]:
        """Wraps a function that every optimizer calls as it is made."""

        def make_optimizer(*args: Any, **kwargs: Any) -> Any:
            self._has_optimizer = True
            self._listen()
            return original(*args, **kwargs)

        return make_optimizer

    def end_skipped_step_after(self, original: Callable[..., Any]) -> Callable[..., Any]:
        """Wraps a function that follows each optimizer step, even one that was skipped."""

        def update(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            if not self._has_stepped:
                self._advance()
            self._has_stepped = False
            return result

        return update

    def _listen(self) -> None:
        if self._adapter is not None:
            on_model = None if self._has_optimizer else self._count_model_call
            self._adapter.report_to(on_model, self._end_optimizer_step)

    def _stop(self) -> None:
        if self._adapter is not None:
            self._adapter.report_to(None, None)
            # Python sets this when an exception ends the script.
            lifecycle.stop(self._adapter, interrupted=hasattr(sys, "last_value"))
            self._adapter = None

    def _advance(self) -> None:
        if self._adapter is not None:
            lifecycle.advance(self._adapter)

    def _end_optimizer_step(self) -> None:
        self._has_stepped = True
        self._advance()

    def _count_model_call(self, module: object) -> None:
        model = self._model and self._model()
        if model is module:
            self._advance()
        elif model is None and self._anatomy is not None and has_weights(module, self._anatomy):
            self._model = weakref.ref(module)
