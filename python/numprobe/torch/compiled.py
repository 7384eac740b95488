"""Sees the graphs that ``torch.compile`` runs, at their boundary.

Their kernels bypass the dispatcher and reuse buffers, so no operator inside them is recorded.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numprobe._native import Capture, Kind
from numprobe.imports import after_import
from numprobe.patch import Patch
from numprobe.torch import private
from numprobe.torch.backward import BackwardPasses
from numprobe.torch.operators import OperatorSource


class CompiledRegions:
    def __init__(
        self, capture: Capture, source: OperatorSource | None, backward: BackwardPasses
    ) -> None:
        self._capture = capture
        self._mute = source.mute if source is not None else lambda _: None
        self._backward = backward
        self._patch: Patch | None = None
        self._cancel: Callable[[], None] | None = None

    def install(self) -> None:
        # Importing the compiler takes seconds, and most programs never do.
        self._cancel = self._cancel or after_import(private.INDUCTOR_MODULE, self._patch_inductor)

    def remove(self) -> None:
        if self._cancel is not None:
            self._cancel()
            self._cancel = None
        if self._patch is not None:
            self._patch.remove()

    def _patch_inductor(self) -> None:
        self._patch = self._patch or private.patch_inductor(self._wrap)
        self._patch.install()

    def _wrap(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def __call__(graph: Any, inputs: list[Any]) -> Any:
            if not self._capture.is_active or private.is_tracing():
                return original(graph, inputs)
            node = private.current_node()
            if node is not None:
                self._backward.enter_node(node)
            ticket = self._capture.begin(
                Kind.REGION,
                "compiled region",
                None,
                {"args": [*inputs]},
                in_node=node is not None,
                sequence=private.next_sequence() - 1,
            )
            # The graph empties its list of inputs, to free them early.
            changed = [inputs[position] for position in sorted(graph.mutated_input_idxs)]
            self._mute(True)
            try:
                outputs = original(graph, inputs)
            except BaseException:
                self._capture.end(ticket, {}, failed=True)
                raise
            finally:
                self._mute(False)
            self._capture.end(ticket, {"out": [*outputs], "changed": changed}, written=True)
            return outputs

        return private.uncompiled(__call__)
