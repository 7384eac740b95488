"""MindSpore's side of a monitor, for compiled graphs: the same taps as a recording has."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from numprobe._native import Quantity
from numprobe.mindspore.anatomy import OPTIMIZERS
from numprobe.mindspore.graph.calls import patch_graph_runs
from numprobe.mindspore.graph.compiler import TappingCompiler
from numprobe.mindspore.graph.sinks import Event, describe_sent, make_sink
from numprobe.mindspore.graph.taps import Reach, Role, Site, Taps
from numprobe.monitoring.watch import Watch
from numprobe.silence import Silence


class Steps(Protocol):
    def is_watched(self, cell: object) -> bool: ...
    def before_step(self, optimizer: Any) -> None: ...
    def after_step(self, optimizer: Any, is_skipped: bool) -> None: ...
    def observe_gradients(
        self, quantity: Quantity, held: Sequence[Any], values: Any, /
    ) -> None: ...


class GraphWatcher:
    def __init__(self, watch: Watch, silence: Silence, steps: Steps) -> None:
        self._watch = watch
        self._silence = silence
        self._steps = steps
        self._sites: list[Site] = []
        self._sink = make_sink(self._measure)
        reach = Reach.VALUES if watch.wants(Quantity.ACTIVATION) else Reach.OPTIMIZERS
        reach = Reach.GRADIENTS if watch.wants(Quantity.ACTIVATION_GRADIENT) else reach
        taps = Taps(self._sites, self._sink)
        self._compiler = TappingCompiler(watch.capture, taps, silence, reach)
        self.patches = (*self._compiler.patches, *patch_graph_runs(self._run))

    def take_events(self) -> bool:
        """Returns whether the optimizer has stepped."""
        events = self._sink.drain() if self._sites else []
        sides = Counter(
            (site.owner, site.role)
            for site in map(self._sites.__getitem__, {e.site for e in events})
        )
        steps: dict[Any, list[Event]] = {}
        for event in events:
            site = self._sites[event.site]
            owner = None if isinstance(site.owner, str) else site.owner()
            if self._steps.is_watched(owner):
                steps.setdefault(owner, []).extend([event] * (site.role is Role.INPUT))
            elif (path := self._watch.path_of(owner)) is not None:
                self._observe_cell(path, owner, event, sides[site.owner, site.role] > 1)
        for optimizer, sent in steps.items():
            held = [optimizer.parameters[self._sites[event.site].path[-1]] for event in sent]
            self._steps.observe_gradients(Quantity.GRADIENT, held, [e.value for e in sent])
        return bool(steps)

    def _observe_cell(self, path: str, cell: object, event: Event, is_one_of_many: bool) -> None:
        site = self._sites[event.site]
        if site.role is Role.OPEN and any(cell is root for root in self._watch.roots.values()):
            self._watch.begin_pass(cell)
        elif site.role in (Role.INPUT, Role.OUTPUT):
            name = f"{path}:{site.role.name.lower()}"
            name += f".{site.path[-1]}" if is_one_of_many and site.path != ("out",) else ""
            quantity = Quantity.ACTIVATION_GRADIENT if event.is_gradient else Quantity.ACTIVATION
            self._watch.observe(quantity, name, event.value, self._watch.micro_step)

    def _measure(self, number: int, array: Any) -> object:
        """Called on MindSpore's own threads while a graph runs."""
        site = self._sites[number]
        if not self._watch.capture.is_active or isinstance(site.owner, str):
            return None
        if site.role in (Role.OPEN, Role.CLOSE):
            return site.role
        with self._watch.guard:
            is_gradient = isinstance(site.owner(), OPTIMIZERS)
            _bits, description = describe_sent(array, site.dtype)
            quantity = Quantity.GRADIENT if is_gradient else Quantity.ACTIVATION
            return self._watch.engine.measure(quantity, description)
        return None

    def _run(self, _name: str, _owner: Any, _inputs: Any, graph: Callable[[], Any]) -> Any:
        if self._silence.depth or not self._watch.capture.is_open:
            return graph()
        optimizers: list[Any] = []

        def begin(cells: list[Any]) -> None:
            optimizers.extend(filter(self._steps.is_watched, cells))
            with self._watch.guard:
                for optimizer in optimizers[:1]:
                    self._steps.before_step(optimizer)

        self._compiler.on_ready = begin
        try:
            with self._silence:
                result = graph()
        finally:
            self._compiler.on_ready = None
        has_stepped = True
        with self._watch.guard:
            has_stepped = self.take_events() or not self._watch.capture.is_active
        for optimizer in optimizers[:1]:
            self._steps.after_step(optimizer, not has_stepped)
        return result
