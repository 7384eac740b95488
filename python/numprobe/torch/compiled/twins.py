"""Beside each of Inductor's graphs, a twin that also returns the values at modules' boundaries.

More outputs can change what is fused. So the twin takes the graph's place only once it has given
the same bits; otherwise both run, and the user gets the plain graph's results.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import fx

from numprobe.torch.compiled import private
from numprobe.torch.compiled.bits import unordered_outputs
from numprobe.torch.compiled.boundaries import ModuleCall, find_boundaries

#: Calls a compiled graph with a list of inputs, which that empties.
Run = Callable[[Any, list[Any]], Sequence[Any]]
_ATTRIBUTE = "numprobe_twin"


class Twin:
    def __init__(
        self,
        graph: Any,
        calls: list[ModuleCall],
        results: int,
        unordered: set[int],
        is_backward: bool,
        may_lead: bool,
    ) -> None:
        self.unordered = unordered
        self._graph = graph
        self.is_backward = is_backward
        self.calls = calls
        self._results = results
        #: The inputs that a run may overwrite.
        donated = private.donated_inputs() if is_backward else ()
        self._spoilt = {*private.mutated_inputs(graph), *donated}
        self._may_lead = may_lead
        #: None before its first run.
        self.keeps_bits: bool | None = None

    @property
    def runs_alone(self) -> bool:
        return bool(self.keeps_bits) and self._may_lead

    def run_alone(self, run: Run, inputs: list[Any]) -> tuple[list[Any], list[Any]]:
        """Returns the plain graph's outputs, and the values that ``calls`` number."""
        intact = [None if place in self._spoilt else one for place, one in enumerate(inputs)]
        outputs = run(self._graph, inputs)
        return [*outputs[: self._results]], [*intact, *outputs[self._results :]]

    def run_aside(self, run: Run, inputs: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
        """The same without any effect on the run, followed by the inputs as it left them."""
        copies = _with_copies(inputs, self._spoilt)
        with _same_draws_again(inputs):
            return (*self.run_alone(run, [*copies]), copies)


def twin_of(graph: Any) -> Twin | str | None:
    """Text says why the graph has none. None is for a graph that has no modules."""
    return getattr(graph, _ATTRIBUTE, "it was not compiled while the recording was open")


def with_twins(compiler: Callable[..., Any], is_on: Callable[[], bool]) -> Callable[..., Any]:
    def compile_both(module: fx.GraphModule, *args: Any, **settings: Any) -> Any:
        if not is_on():
            return compiler(module, *args, **settings)
        twin: Twin | str | None = None
        copy, may_lead = None, not private.uses_cuda_graphs(settings)
        try:
            copy = private.copy_of(module)
        except Exception as error:
            twin = repr(error)
        plain = compiler(module, *args, **settings)
        if private.is_compiled_graph(plain):
            try:
                twin = twin if copy is None else _compile(compiler, copy, args, settings, may_lead)
            except Exception as error:
                twin = f"{type(error).__name__}: {error}".splitlines()[0][:200]
            setattr(plain, _ATTRIBUTE, twin)
        return plain

    return compile_both


def _compile(
    compiler: Callable[..., Any],
    module: fx.GraphModule,
    args: Sequence[Any],
    settings: dict[str, Any],
    may_lead: bool,
) -> Twin | str | None:
    is_backward = bool(settings.get("is_backward"))
    calls, nodes = find_boundaries(module, is_backward)
    if not calls:
        return None
    for part in module.modules():
        for node in part.graph.nodes if isinstance(part, fx.GraphModule) else ():
            if private.has_effects(node.target):
                return f"{node.target} cannot run twice"
    output = next(iter(reversed(module.graph.nodes)))
    results, unordered = len(output.args[0]), unordered_outputs(module)
    output.args = ((*output.args[0], *nodes),)
    module.recompile()
    graph = private.compile_aside(compiler, module, *args, **settings)
    return Twin(graph, calls, results, unordered, is_backward, may_lead)


def _with_copies(inputs: Sequence[Any], positions: set[int]) -> list[Any]:
    """Whole storages are copied, as a graph may reach beyond the view that it is given."""
    copies = [*inputs]
    storages: dict[int, torch.UntypedStorage] = {}
    for position in positions:
        tensor = inputs[position]
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in storages:
            storages[storage.data_ptr()] = storage.clone()
        copies[position] = tensor.new_empty(0).set_(
            storages[storage.data_ptr()], tensor.storage_offset(), tensor.shape, tensor.stride()
        )
    return copies


@contextlib.contextmanager
def _same_draws_again(inputs: Sequence[Any]) -> Iterator[None]:
    devices = {one.device for one in inputs if isinstance(one, torch.Tensor) and not one.is_cpu}
    generators = [one for one in inputs if isinstance(one, torch.Generator)]
    states = [(one, one.get_state()) for one in (torch.default_generator, *generators)]
    on_devices = [(one, torch.get_device_module(one).get_rng_state(one)) for one in devices]
    try:
        yield
    finally:
        for generator, state in states:
            generator.set_state(state)
        for device, state in on_devices:
            torch.get_device_module(device).set_rng_state(state, device)
