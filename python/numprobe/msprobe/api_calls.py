"""Records the functions that msprobe calls APIs, above the operators that they run."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from numprobe._native import Capture, Kind, Ticket
from numprobe.adapter import Guard
from numprobe.msprobe.frontend import Api, Frontend, NameOf
from numprobe.msprobe.imported_names import ImportedNames
from numprobe.msprobe.shares import GradientShares, record_backward
from numprobe.patch import Patch, turn
from numprobe.silence import Silence


class ApiCalls:
    def __init__(self, frontend: Frontend) -> None:
        self._frontend = frontend
        self._patches: dict[tuple[int, str], Patch] = {}
        self._imported = ImportedNames()
        self._is_installed = False
        self._capture: Capture | None = None
        self._shares: GradientShares | None = None
        #: APIs inside an API are neither recorded nor counted.
        self.silence = Silence()
        self.names: set[str] = set()
        #: The name of the API that began last.
        self.latest = ""
        #: Told of each call that has ended: its ticket, function and arguments.
        self.on_call: Callable[[Ticket, Callable[..., Any], Any, Any], None] | None = None
        for api in frontend.apis():
            self.add(api)

    def feed(self, capture: Capture | None, shares: GradientShares | None = None) -> None:
        self._capture, self._shares = capture, shares

    def add(self, api: Api, name_of: NameOf | None = None) -> None:
        if (id(api.owner), api.name) in self._patches:
            return
        self.names.add(f"{api.prefix}.{api.name}")

        @functools.cache
        def wrap(original: Any) -> Callable[..., Any]:
            wrapper = self._wrap(api, original, name_of)
            if not isinstance(api.owner, type):
                self._imported.replace(original, wrapper)
            return wrapper

        patch = self._patches[id(api.owner), api.name] = Patch(api.owner, api.name, wrap)
        if self._is_installed:
            patch.install()
            self._imported.install()

    def discard(self, owner: object, name: str) -> None:
        if patch := self._patches.pop((id(owner), name), None):
            patch.remove()
            self._imported.forget(getattr(owner, name))

    def install(self) -> None:
        if not self._is_installed:
            self._is_installed = True
            turn(self._patches.values(), True)
        self._imported.install()

    def remove(self) -> None:
        if self._is_installed:
            self._is_installed = False
            turn([*self._patches.values(), self._imported], False)

    def _wrap(self, api: Api, original: Any, name_of: NameOf | None) -> Callable[..., Any]:
        name, silence = f"{api.prefix}.{api.name}", self.silence
        is_compiling = self._frontend.is_compiling

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if is_compiling() or self._capture is None or silence.depth:
                return original(*args, **kwargs)
            if name_of is None:
                return self._record(self._capture, name, original, args, kwargs)
            if (own_name := name_of(args[0])) is None:
                return original(*args, **kwargs)
            bound = functools.partial(original, args[0])
            return self._record(self._capture, own_name, bound, args[1:], kwargs)

        functools.update_wrapper(wrapper, original)
        # Pickle finds a function by these.
        owner: Any = api.owner
        is_method = isinstance(owner, type)
        wrapper.__module__ = owner.__module__ if is_method else getattr(owner, "__name__", "")
        wrapper.__qualname__ = f"{owner.__qualname__}.{api.name}" if is_method else api.name
        self._frontend.adapt(wrapper, original)
        self._frontend.adapt(ApiCalls._record, None)
        return wrapper

    def _record(
        self,
        capture: Capture,
        name: str,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        frontend, shares, opened = self._frontend, self._shares, None
        self.silence.depth += 1
        self.latest = name
        try:
            inputs = {"args": args, **kwargs}
            is_collective = name.partition(".")[0].endswith("Distributed")
            awaits = is_collective and not (
                kwargs.get("async_op") or name.endswith(("isend", "irecv"))
            )
            ticket = capture.begin(
                Kind.API, name, None, inputs, None, frontend.in_backward(), awaits=awaits
            )
            if shares is not None and not frontend.shows_last_node:
                with Guard(capture):
                    opened = shares.before(args, kwargs)
            try:
                result = function(*args, **kwargs)
            except BaseException:
                capture.end(ticket, {}, failed=True)
                if shares is not None and opened is not None:
                    shares.after(opened, ticket, None)
                raise
            # What a collective gives is in its arguments.
            capture.end(ticket, {"out": (*args, *kwargs.values()) if is_collective else result})
            with Guard(capture):
                if self.on_call is not None:
                    self.on_call(ticket, function, args, kwargs)
                if shares is not None and opened is not None:
                    shares.after(opened, ticket, result, name)
                elif shares is not None and not shares.hand_on(name, ticket, result):
                    self._watch_last_node(capture, name, ticket, result)
            return result
        finally:
            self.silence.depth -= 1

    def _watch_last_node(self, capture: Capture, name: str, forward: Ticket, result: Any) -> None:
        first = result[0] if isinstance(result, (tuple, list)) and result else result
        node = getattr(first, "grad_fn", None)
        if node is None:
            return

        def record(results: object, gradients: object) -> None:
            record_backward(capture, name, forward, gradients, results)

        self._frontend.adapt(record, None)
        node.register_hook(record)
