"""Joins the parts of the MindSpore adapter."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mindspore

from numprobe._native import Capture, Kind
from numprobe.adapter import Adapter, Guard
from numprobe.following import Following, open_golden
from numprobe.gradients import GradientTaps
from numprobe.mindspore import private, saving
from numprobe.mindspore.anatomy import MindSporeAnatomy
from numprobe.mindspore.backward import BackwardPasses
from numprobe.mindspore.cells import CellCalls, is_graph_mode
from numprobe.mindspore.collectives import rank_and_world_size
from numprobe.mindspore.dispatch import OperatorMode
from numprobe.mindspore.following import MindSporeWriter
from numprobe.mindspore.graph.calls import GraphCalls
from numprobe.mindspore.kernels import KernelAdapter
from numprobe.mindspore.nodes import BackwardNodes, edge_of, inner_edge_of
from numprobe.mindspore.perturbation import MindSporeTensors
from numprobe.mindspore.settings import note_settings
from numprobe.mindspore.tensors import MindSporeBridge
from numprobe.models import Models, ModuleObserver, checked_roots
from numprobe.options import level_of, summaries_of
from numprobe.patch import Patch, Switch, turn
from numprobe.perturbation import Perturber
from numprobe.saved_values import readable

_BYTECODE_GAP = "calls of jit functions in the capture mode 'bytecode', not recorded ('ast' is)"


def make_adapter(path: Path, options: str, model: object) -> Adapter:
    if level_of(options) == "kernel":
        return KernelAdapter(path, options)
    return MindSporeAdapter(path, options, model)


def _within_reach(options: str) -> str:
    if private.HAS_OPERATORS or level_of(options) == "module":
        return options
    print(
        f"numprobe: warning: MindSpore {mindspore.__version__} does not show its operators, so "
        "only cells, gradients and updates are recorded.",
        file=sys.stderr,
    )
    return json.dumps(json.loads(options) | {"level": "module"})


class MindSporeAdapter:
    tensor_type: type = private.Tensor

    def __init__(self, path: Path, options: str, model: object) -> None:
        anatomy = MindSporeAnatomy()
        roots = checked_roots(model, anatomy)
        bridge = MindSporeBridge(summaries_of(options))
        process = rank_and_world_size()
        follower = open_golden(path, options, process, roots.values(), anatomy)
        if follower is not None and (is_graph_mode() or not private.HAS_OPERATORS):
            raise ValueError("follow needs PyNative mode, and a MindSpore as new as 2.10.")
        self.capture = capture = Capture(path, _within_reach(options), *process, bridge)
        self.models = models = Models(capture, anatomy, roots)
        self.silence = silence = bridge.silence
        self.perturber = Perturber(capture, options, MindSporeTensors())
        nodes = BackwardNodes(capture, silence, self.perturber.is_on)
        self._taps = GradientTaps(capture, edge_of)
        self._cell_taps = GradientTaps(capture, inner_edge_of)
        self._cells = CellCalls(capture, anatomy, models, nodes, self._cell_taps, silence)
        self._backward = BackwardPasses(capture, models, nodes, self._cell_taps, silence)
        self._graphs = GraphCalls(capture, models, self._cells, nodes, silence)
        nodes.after_graph = self._graphs.record_gradients
        self._backward.sees_operators = capture.wants_operators
        self._while_active: list[Switch] = [private.InOrder(), *self._backward.patches]
        writer = MindSporeWriter(silence)
        following = Following(follower, capture, writer, self._cell_taps) if follower else None
        models.follower = self._cells.recorder.following = following
        if capture.wants_operators:
            mode = OperatorMode(capture, nodes, silence, self.perturber)
            mode.following = following
            self._while_active.append(mode)
        self._while_open: list[Switch] = [
            *self._graphs.patches,
            *private.patch_bytecode_capture(self._wrap_bytecode_entry, self._wrap_bytecode_exit),
            Patch(saving, "on_save", lambda _: self._save_value),
            Patch(saving, "on_save_grad", lambda _: self._save_with_gradient),
        ]
        capture.add_fact("framework", f"MindSpore {mindspore.__version__}")
        with Guard(capture):
            note_settings(capture)

    def report_to(
        self, on_model: Callable[[object], None] | None, on_step: Callable[[], None] | None
    ) -> None:
        self._cells.on_outermost = on_model
        self._cells.on_step = on_step

    def observe_modules(self, observer: ModuleObserver) -> None:
        self._cells.recorder.observer = observer

    def finish_step(self) -> None:
        self._taps.clear()
        self._cell_taps.clear()
        self._backward.clear()
        self._graphs.clear()
        if self.capture.is_active:
            with Guard(self.capture), self.silence:
                self.models.record_final_state()

    def follow_capture(self) -> None:
        is_open, is_active = self.capture.is_open, self.capture.is_active
        turn(self._while_open, is_open)
        turn(self._cells.patches, is_active or (is_open and self._cells.on_step is not None))
        turn(self._while_active, is_active)

    def save(self, name: str, value: object) -> None:
        if self.capture.is_active:
            with Guard(self.capture):
                self._taps.save(name, value)

    def _wrap_bytecode_entry(self, original: Callable[..., Any]) -> Callable[..., Any]:
        """That compiler would trace numprobe's own code, and runs its graphs out of sight."""

        def __enter__(context: Any) -> Any:
            if self.capture.is_active:
                self.capture.add_gap(_BYTECODE_GAP, context.fn.__name__)
            self.silence.depth += 1
            turn([*self._cells.patches, *self._while_active], False)
            return original(context)

        return __enter__

    def _wrap_bytecode_exit(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def __exit__(context: Any, *details: object) -> Any:
            try:
                return original(context, *details)
            finally:
                self.silence.depth -= 1
                if self.silence.depth == 0:
                    self.follow_capture()

        return __exit__

    def _save_value(self, name: str, value: object) -> None:
        if self.capture.is_active:
            self.capture.snapshot(
                Kind.SAVED, name, None, {"out": readable(self.capture, value, private.Tensor)}
            )

    def _save_with_gradient(self, name: str, value: Any) -> Any:
        self.save(name, value)
        return value
