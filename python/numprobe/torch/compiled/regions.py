"""Sees the graphs that Inductor compiled.

Their kernels bypass the dispatcher and reuse buffers, so no operator inside them is recorded.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from numprobe import _native
from numprobe._native import Capture, Kind, Ticket
from numprobe.adapter import Guard
from numprobe.imports import PatchAfterImport
from numprobe.models import Models
from numprobe.options import compiled_of, level_of
from numprobe.patch import Patch, Switch, turn
from numprobe.torch import private
from numprobe.torch.backward import BackwardPasses
from numprobe.torch.compiled import private as compiler
from numprobe.torch.compiled.bits import have_same_bits
from numprobe.torch.compiled.eager_graphs import EagerGraphs
from numprobe.torch.compiled.inner_calls import ForwardCalls, InnerCalls
from numprobe.torch.compiled.sources import CompiledCall, Source
from numprobe.torch.compiled.twins import Run, Twin, twin_of, with_twins
from numprobe.torch.modules import ModuleCalls
from numprobe.torch.versions import has_full_support

_UNSEEN_GAP = "calls of compiled graphs whose modules were not seen"


class _Thread(threading.local):
    #: What is known of the eager graph of the region that is about to run.
    eager_graph: dict[str, str] | None = None


class CompiledRegions:
    def __init__(
        self,
        capture: Capture,
        run: Path,
        options: str,
        models: Models,
        modules: ModuleCalls,
        backward: BackwardPasses,
    ) -> None:
        self._capture = capture
        self._guard = Guard(capture)
        self._modules = modules
        self._backward = backward
        self._mute = backward.source.mute if backward.source is not None else lambda _: None
        self._thread = _Thread()
        self._eager_graphs = EagerGraphs(run) if level_of(options) == "operator" else None
        self._inner = InnerCalls(capture, models) if compiled_of(options) == "modules" else None
        #: By the sequence number of their graph's backward node.
        self._forward_calls: dict[int, ForwardCalls] = {}
        self._seen = -1
        self._graphs = PatchAfterImport(
            compiler.GRAPHS_MODULE, lambda: compiler.patch_graphs(self._wrap_graph)
        )
        self._compilation = self._compilation_hooks() if has_full_support() else []

    def follow_capture(self) -> None:
        turn([self._graphs], self._capture.is_active)
        # A graph that is compiled in one step may be recorded in another.
        turn(self._compilation, self._capture.is_open)
        self._forward_calls.clear()

    def _compilation_hooks(self) -> list[Switch]:
        hooks: list[Switch] = [
            compiler.patch_backend(self._wrap_backend),
            Patch(CompiledCall, "__call__", self._wrap_call),
        ]
        if self._inner is not None and self._capture.is_open:
            with self._guard:
                compiler.forget_compiled_code()
            hooks.append(PatchAfterImport(compiler.COMPILER_MODULE, self._patch_compiler))
        return hooks

    def _patch_compiler(self) -> Patch:
        return compiler.patch_compiler(
            lambda plain: with_twins(plain, lambda: self._capture.is_open)
        )

    def _wrap_backend(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def __call__(backend: Any, graph: Any, inputs: Sequence[Any], **settings: Any) -> Any:
            source = None
            with contextlib.ExitStack() as stack:
                # Without a source the region is recorded all the same, and `check` counts it.
                with contextlib.suppress(Exception):
                    if self._capture.is_open:
                        source = Source(graph, inputs, backend.config)
                    if self._capture.is_open and self._inner is not None:
                        stack.enter_context(compiler.without_autograd_cache())
                function = original(backend, graph, inputs, **settings)
            return function if source is None else CompiledCall(function, source)

        return __call__

    def _wrap_call(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def __call__(call: CompiledCall, *inputs: Any) -> Any:
            if self._capture.is_open and not private.is_tracing():
                with self._guard:
                    for model in call.source.models(inputs):
                        self._modules.meet_unseen(model)
                    if self._capture.is_active and self._eager_graphs is not None:
                        with self._muted():
                            self._thread.eager_graph = self._eager_graphs.store(call.source, inputs)
            try:
                return original(call, *inputs)
            finally:
                self._thread.eager_graph = None

        return private.uncompiled(__call__)

    def _wrap_graph(self, original: Run) -> Callable[..., Any]:
        def __call__(graph: Any, inputs: list[Any]) -> Any:
            if not self._capture.is_active or private.is_tracing():
                return original(graph, inputs)
            node = private.current_node()
            if node is not None:
                self._backward.enter_node(node)
            sequence = private.next_sequence() - 1
            ticket = self._capture.begin(
                Kind.REGION,
                _native.COMPILED_REGION,
                None,
                {"args": [*inputs]},
                in_node=node is not None,
                sequence=sequence,
            )
            # The graph empties its list of inputs, to free them early.
            mutated = set(compiler.mutated_inputs(graph))
            changed = [one if place in mutated else None for place, one in enumerate(inputs)]
            count = compiler.count_of_results()
            given = {*map(_memory_of, inputs)} if count is not None else set()
            twin = self._twin_of(graph)
            try:
                with self._muted():
                    outputs, values = self._run(original, graph, twin, inputs, changed)
            except BaseException:
                self._capture.end(ticket, {}, failed=True)
                raise
            results = {"out": [*outputs[:count]], "args": changed}
            if count is not None:
                saved = [None if _memory_of(one) in given else one for one in outputs[count:]]
                results[_native.SAVED_FOR_BACKWARD] = saved
            # The modules come first, as the results follow from them.
            with self._guard:
                self._note(ticket, twin if values else None)
                if twin is not None and values:
                    self._record_modules(twin, values, node, sequence)
            # Only a forward graph is sure to return new memory, which need not be read twice.
            is_new = twin is not None and twin.runs_alone and not (twin.is_backward or mutated)
            self._capture.end(ticket, results, written=not is_new)
            return outputs

        return private.uncompiled(__call__)

    @contextlib.contextmanager
    def _muted(self) -> Iterator[None]:
        self._mute(True)
        try:
            yield
        finally:
            self._mute(False)

    def _twin_of(self, graph: Any) -> Twin | None:
        twin = twin_of(graph) if self._inner is not None else None
        if isinstance(twin, str):
            self._capture.add_gap(_UNSEEN_GAP, twin)
            return None
        return twin

    def _run(
        self, run: Run, graph: Any, twin: Twin | None, inputs: list[Any], changed: list[Any]
    ) -> tuple[Sequence[Any], list[Any]]:
        """Returns the graph's outputs, and the twin's values if it has run."""
        if twin is None:
            return run(graph, inputs), []
        if twin.runs_alone:
            return twin.run_alone(run, inputs)
        try:
            results, values, left = twin.run_aside(run, inputs)
        except Exception as error:
            self._capture.add_gap(_UNSEEN_GAP, repr(error))
            return run(graph, inputs), []
        outputs = run(graph, inputs)
        if twin.keeps_bits is None:
            twin.keeps_bits = False
            with self._guard:
                twin.keeps_bits = have_same_bits(
                    [*outputs, *changed], [*results, *left], twin.unordered
                )
        return outputs, values

    def _note(self, ticket: Ticket, twin: Twin | None) -> None:
        seen = 0 if twin is None else 1 if twin.keeps_bits else 2
        if seen > self._seen:
            self._seen = seen
            self._capture.add_fact(_native.COMPILED_FACT, _native.COMPILED_VIEWS[seen])
        if self._eager_graphs is not None and not ticket.is_backward:
            known, self._thread.eager_graph = self._thread.eager_graph, None
            known = known or {"problem": "it was compiled before the recording began"}
            self._capture.snapshot(Kind.API, _native.EAGER_GRAPH_CALL, None, known, forward=ticket)

    def _record_modules(self, twin: Twin, values: list[Any], node: Any, sequence: int) -> None:
        assert self._inner is not None
        if twin.is_backward:
            forward = self._forward_calls.get(private.sequence_of(node), {})
            self._inner.record_backward(twin.calls, values, forward)
        else:
            self._forward_calls[sequence] = self._inner.record_forward(
                twin.calls, values, self._modules.enclosing_path(), node is not None
            )


def _memory_of(value: object) -> int | None:
    is_plain = isinstance(value, torch.Tensor) and private.has_plain_memory(value)
    return value.untyped_storage().data_ptr() if is_plain else None  # type: ignore[attr-defined]
