"""Records each run of a compiled graph: its boundary, and what its taps sent."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy
from mindspore import nn

from numprobe._native import Capture, Kind, Ticket
from numprobe.adapter import Guard
from numprobe.mindspore import private
from numprobe.mindspore.anatomy import OPTIMIZERS
from numprobe.mindspore.cells import CellCalls
from numprobe.mindspore.graph.compiler import TappingCompiler
from numprobe.mindspore.graph.replay import Replay
from numprobe.mindspore.graph.sinks import describe_sent, make_sink
from numprobe.mindspore.graph.taps import Role, Site, Taps
from numprobe.mindspore.host import describe_array
from numprobe.mindspore.nodes import BackwardNodes
from numprobe.mindspore.optimizers import OptimizerStep, Update, updates_of
from numprobe.models import Models
from numprobe.patch import Patch
from numprobe.silence import Silence


class _Run:
    """One run of a graph."""

    def __init__(self) -> None:
        self.ticket: Ticket | None = None
        self.updates: dict[int, list[Update]] = {}  # By the id of the optimizer.
        self.has_optimizer = False


class GraphCalls:
    def __init__(
        self,
        capture: Capture,
        models: Models,
        cells: CellCalls,
        nodes: BackwardNodes,
        silence: Silence,
    ) -> None:
        self._capture = capture
        self._guard = Guard(capture)
        self._models = models
        self._cells = cells
        self._nodes = nodes
        self._silence = silence
        self._sites: list[Site] = []
        self._sink = make_sink(self._freeze)
        self._replay = Replay(capture, models, self._sites)
        self._compiler = TappingCompiler(capture, Taps(self._sites, self._sink), silence)
        self._awaits_gradients = False
        self.patches = (*self._compiler.patches, *patch_graph_runs(self._run))

    def clear(self) -> None:
        self._replay.clear()
        self._awaits_gradients = False

    def record_gradients(self) -> None:
        """For a backward pass in PyNative mode that went through graphs."""
        if self._awaits_gradients:
            with self._guard:
                self._replay.play(self._sink.drain())

    def _freeze(self, number: int, array: Any) -> object:
        """Called on MindSpore's own threads while a graph runs."""
        if not self._capture.is_active:
            return None
        site = self._sites[number]
        if site.role in (Role.OPEN, Role.CLOSE):
            return site.role
        with self._guard:
            _bits, description = describe_sent(array, site.dtype)
            return self._capture.freeze(description, isinstance(site.owner, str))
        return None

    def _run(self, name: str, owner: Any, inputs: dict[str, Any], graph: Callable[[], Any]) -> Any:
        if self._silence.depth or not self._capture.is_open:
            return graph()
        run = _Run()
        self._compiler.on_ready = lambda cells: self._begin(run, name, inputs, cells)
        try:
            with self._silence:
                result = graph()
        except BaseException:
            if run.ticket is not None:
                self._capture.end(run.ticket, {}, failed=True)
            raise
        finally:
            self._compiler.on_ready = None
        if run.ticket is not None:
            self._end(run, run.ticket, name, owner, result)
        if run.has_optimizer:
            self._cells.note_step()
        return result

    def _begin(self, run: _Run, name: str, inputs: dict[str, Any], cells: list[Any]) -> None:
        optimizers = [cell for cell in cells if isinstance(cell, OPTIMIZERS)]
        models = [cell for cell in cells if not isinstance(cell, OPTIMIZERS)]
        run.has_optimizer = bool(optimizers)
        if models and self._cells.is_outside and self._cells.on_outermost is not None:
            self._cells.on_outermost(models[0])
        if not self._capture.is_active:
            return
        with self._guard:
            for model in models if self._cells.is_outside else ():
                self._models.meet(model)
            self._models.record_state()  # Before an optimizer in the graph changes it.
            for optimizer in optimizers:
                run.updates[id(optimizer)] = updates_of(optimizer, self._read_now)
            if self._cells.recorder.sees_operators:
                self._nodes.watch(inputs)
        run.ticket = self._capture.begin(
            Kind.REGION, f"jit.{name}", None, inputs, in_node=self._nodes.in_pass
        )

    def _read_now(self, tensor: Any) -> object:
        array = numpy.require(tensor.asnumpy(), requirements="C")
        return self._capture.freeze(describe_array(array), False)

    def _end(self, run: _Run, ticket: Ticket, name: str, owner: Any, result: Any) -> None:
        def record_step(optimizer: Any, gradients: list[object]) -> None:
            updates = run.updates.pop(id(optimizer), None)
            if updates is None:
                self._capture.add_gap("optimizer steps after the first of a graph", name)
            else:
                OptimizerStep(
                    self._capture, self._models, optimizer, updates, gradients, True
                ).end()

        with self._guard:
            self._replay.play(self._sink.drain(), owner, record_step)
        self._capture.end(ticket, {"out": result})
        if private.builds_graph():
            self._awaits_gradients = True
            with self._guard:
                if self._cells.recorder.sees_operators:
                    self._nodes.watch(result, ticket, f"jit.Grad_{name}")
                else:
                    self._nodes.watch_graph_alone(result)


def patch_graph_runs(
    run: Callable[[str, Any, dict[str, Any], Callable[[], Any]], Any],
) -> tuple[Patch, Patch]:
    """``run`` gets a graph's name, its cell, its inputs, and what compiles and runs it."""

    def wrap_jit(original: Callable[..., Any]) -> Callable[..., Any]:
        def __call__(call: Any, /, *args: Any, **kwargs: Any) -> Any:
            is_method = call.obj is not None
            name = type(call.obj).__name__ if call.fn.__name__ == "construct" else call.fn.__name__
            inputs = {"args": args[is_method:], **kwargs}
            return run(name, call.obj, inputs, lambda: original(call, *args, **kwargs))

        return __call__

    def wrap_cell(original: Callable[..., Any]) -> Callable[..., Any]:
        def compile_and_run(cell: Any, /, *args: Any, **kwargs: Any) -> Any:
            inputs = {"args": args, **kwargs}
            return run(type(cell).__name__, cell, inputs, lambda: original(cell, *args, **kwargs))

        return compile_and_run

    return private.patch_jit("__call__", wrap_jit), Patch(nn.Cell, "compile_and_run", wrap_cell)
