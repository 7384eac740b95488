"""One trace that a debugger records, and the files of msprobe's that are written from it."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from numprobe import lifecycle
from numprobe._native import DumpConfig, Kind, LiveDump, Phase, Ticket
from numprobe.adapter import Guard
from numprobe.gradients import Handle
from numprobe.models import roots_of
from numprobe.msprobe.api_calls import ApiCalls
from numprobe.msprobe.arguments import record_text
from numprobe.msprobe.configuration import warn
from numprobe.msprobe.frontend import Frontend
from numprobe.msprobe.shares import GradientShares
from numprobe.options import encode
from numprobe.patch import turn


class Dump:
    def __init__(
        self,
        frontend: Frontend,
        apis: ApiCalls,
        config: DumpConfig,
        folder: Path,
        options: Mapping[str, object],
    ) -> None:
        self.options = options
        self.steps: set[int] = set()  # That have been recorded.
        self._frontend = frontend
        self._apis = apis
        self._config = config
        self._folder = folder
        self._adapter = frontend.make_adapter(folder, encode(options), None)
        self._capture = capture = self._adapter.capture
        self._shares = GradientShares(capture, frontend, apis.silence)
        self._files: LiveDump | None = None
        self._roots: list[int] | None = None
        self._hooks: list[Handle] = []
        self._hiding = frontend.hide_from_compiler(apis)
        self._trials: list[tuple[Ticket, Callable[..., Any], Any, Any]] = []
        self._is_trying = False
        self._is_written = True
        self._warnings: set[str] = set()
        capture.keep_all_arguments(
            functools.partial(record_text, frontend), frontend.name == "pytorch"
        )
        capture.pause(True)
        capture.add_fact("msprobe framework", frontend.name)
        capture.add_fact("msprobe roots", "one")
        lifecycle.start(self._adapter)
        self._adapter.observe_modules(self._shares)
        self._adapter.perturber.admits = self._admits

    def configure(self, config: DumpConfig) -> None:
        self._config = config
        if self._files is not None:
            self._files.configure(config)

    def take_names_from(self, model: object) -> None:
        roots = roots_of(model)
        if not roots or self._roots == [*map(id, roots.values())]:
            return
        self._roots = [*map(id, roots.values())]
        self._adapter.models.adopt(roots)
        self.add_callables_in(*roots.values())
        wrapper = "" in roots and self._frontend.anatomy.wrapped_name(roots[""])
        self._capture.add_fact("msprobe roots", "one" if "" in roots else "list")
        self._capture.add_fact("msprobe wrapper", wrapper or "")

    def add_callables_in(self, *roots: object) -> None:
        for api, name_of in self._frontend.callables_in(roots):
            self._apis.add(api, name_of)

    def report_models_to(self, on_model: Callable[[object], None] | None) -> None:
        self._adapter.report_to(on_model, None)
        self._adapter.follow_capture()

    def resume(self, step: int, scheduled_tokens: Mapping[str, int]) -> None:
        self._enter(step)
        self._mark_request(scheduled_tokens)
        self._adapter.follow_capture()
        if self._config.has_modules and not self._hooks:
            with Guard(self._capture):
                self._watch_gradients()
        if self._config.has_apis:
            turn([self._apis, *self._hiding], True)
            self._apis.feed(self._capture, self._shares)
            if self._config.perturbs_backward and self._frontend.perturb_gradients is not None:
                self._apis.on_call = self._keep_for_trial

    def pause(self) -> None:
        self._apis.feed(None)
        self._try_gradients()
        if self._hiding:
            turn([self._apis, *self._hiding], False)
        self._shares.flush()
        while self._hooks:
            self._hooks.pop().remove()
        self._adapter.finish_step()
        self._capture.pause(True)
        self._adapter.follow_capture()

    def save(self, step: int, name: str, value: object, with_gradient: bool) -> None:
        """At level debug nothing else is recorded, so the capture stays on, unfed."""
        self._enter(step)
        if with_gradient:
            self._adapter.save(name, value)
        else:
            self._capture.snapshot(Kind.SAVED, name, None, {"out": value})

    def mark(self, name: str, **facts: Any) -> None:
        self._capture.end(self._capture.begin(Kind.API, f"msprobe.{name}", None, facts), {})

    def write(self) -> None:
        if self._is_written or not self._capture.is_open:
            return
        self._is_written = True
        is_ranked = self.options.get("rank") is not None or self._frontend.rank() is not None
        process = f"rank{self._capture.rank}" if is_ranked else f"proc{os.getpid()}"
        try:
            self._files = self._files or LiveDump(self._config, self._folder, self._capture.rank)
            message = self._files.write(self._capture.step, process)
        except (OSError, ValueError, RuntimeError) as error:
            message = f"msprobe's files were not written: {error}"
            self._capture.add_gap("steps without msprobe's files", str(error))
        if message:
            self._warn_once(message)

    def close(self, *, interrupted: bool) -> None:
        self.pause()
        self.write()
        self._adapter.report_to(None, None)
        lifecycle.stop(self._adapter, interrupted=interrupted)

    def end_step(self) -> None:
        self.pause()
        self.write()
        self._capture.next_step()

    def holds_earlier(self, step: int) -> bool:
        """Whether the step has ended here. A trace cannot hold it twice."""
        return step in self.steps and step != self._capture.step

    def _warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            warn(message)

    def _mark_request(self, counts: Mapping[str, int]) -> None:
        request = self._config.request_id
        if request and counts.get(request):
            begin = int(sum([*counts.values()][: [*counts].index(request)]))
            end = begin + int(counts[request])
            self.mark("request", size=int(sum(counts.values())), begin=begin, end=end)
        elif request:
            self.mark("request", size=0)
            self._warn_once(f"scheduled_tokens lacks {request!r}, so the whole batch is dumped.")
        elif counts:
            self._warn_once("scheduled_tokens has no effect without the key 'request_id'.")

    def _admits(self, ticket: Ticket) -> bool:
        if self._config.perturbs_backward:
            return (
                ticket.is_backward if self._frontend.perturb_gradients is None else self._is_trying
            )
        return bool(self._apis.silence.depth) and self._config.lists(self._apis.latest)

    def _keep_for_trial(
        self, ticket: Ticket, function: Callable[..., Any], args: Any, kwargs: Any
    ) -> None:
        if self._config.lists(ticket.name):
            self._trials.append((ticket, function, args, kwargs))

    def _try_gradients(self) -> None:
        """Only now is no other graph being built."""
        trials, self._trials, self._is_trying = self._trials, [], True
        for trial in trials:
            with Guard(self._capture), self._frontend.unrecorded():
                if self._frontend.perturb_gradients is not None:
                    self._frontend.perturb_gradients(self._adapter.perturber, *trial)
        self._is_trying = False

    def _watch_gradients(self) -> None:
        """msprobe's entry is a gradient as it is accumulated, before any reduction."""

        def record(what: str, phase: Phase, path: str, name: str, tensor: object) -> None:
            call = self._capture.begin(Kind.API, f"msprobe.{what}", path, {}, phase)
            self._capture.end(call, {name: tensor})

        seen = set()
        for path, name, parameter in self._adapter.models.parameters():
            if id(parameter) in seen:
                record("tied", Phase.FORWARD, path, name, parameter)
            seen.add(id(parameter))
            listener = functools.partial(record, "gradient", Phase.BACKWARD, path, name)
            if hook := self._frontend.watch_gradient(parameter, listener):
                self._hooks.append(hook)

    def _enter(self, step: int) -> None:
        if step != self._capture.step:
            self._capture.go_to_step(step)
        self.steps.add(step)
        self._is_written = False
        self._capture.pause(False)
