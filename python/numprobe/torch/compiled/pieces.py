"""Runs some of a stored graph's nodes: eagerly, as the reference, or compiled."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from numprobe.replay.kernels import CannotReplay
from numprobe.torch import references
from numprobe.torch.compiled import private
from numprobe.torch.compiled.stored_graph import Form, Node, StoredGraph
from numprobe.torch.private import signature_of
from numprobe.torch.replay import TorchKernels
from numprobe.torch.tensors import widened_dtype

Values = dict[int, torch.Tensor]
_RESHAPES = ("aten.view", "aten._unsafe_view")
_ALLOCATIONS = ("aten.empty", "aten.new_empty")


class Piece(NamedTuple):
    #: Positions in the graph.
    nodes: list[int]
    #: The values that they take from elsewhere, and those that they make for use elsewhere.
    inputs: list[int]
    outputs: list[int]


class PieceRunner:
    def __init__(
        self, graph: StoredGraph, kernels: TorchKernels, own: Mapping[str, Callable[..., Any]]
    ) -> None:
        self._graph = graph
        self._kernels = kernels
        self._own_references = own
        #: No two runs agree on the results of these, so all get those of one.
        self.arbitrary = {place for place, node in enumerate(graph.nodes) if _is_arbitrary(node)}
        self.nodes = [*map(_without_dropout, graph.nodes)]

    def draws(self, nodes: Sequence[int]) -> bool:
        return any(_draws(self._graph.nodes[place]) for place in nodes)

    def piece(self, nodes: Sequence[int], used: set[int]) -> Piece:
        """``used`` are the values that anything but these nodes takes."""
        made = [number for place in nodes for number in self.nodes[place].products()]
        taken = {number for place in nodes for number in self.nodes[place].sources()}
        inputs = sorted(taken.difference(made))
        return Piece([*nodes], inputs, [number for number in made if number in used])

    def narrowed(self, number: int, tensor: torch.Tensor) -> torch.Tensor:
        """With the dtype and the strides that the value has in the graph, on the device."""
        return laid_out(tensor, self._graph.values[number], self._kernels.device)

    def run_eagerly(self, nodes: Sequence[int], inputs: Values) -> Values:
        values = dict(inputs)
        for place in nodes:
            values.update(self._run(self.nodes[place], values, False))
        return values

    def run_wide(self, nodes: Sequence[int], inputs: Values, seed: int | None = None) -> Values:
        """Returns all values. With a ``seed``, each is moved about as far as rounding moves it."""
        noise = None if seed is None else torch.Generator().manual_seed(seed)
        values = {number: _widened(tensor) for number, tensor in inputs.items()}
        if noise is not None:
            values = {number: _nudged(tensor, noise) for number, tensor in values.items()}
        with self._kernels.for_reference(), _float64_by_default():
            for place in nodes:
                node = self.nodes[place]
                for number, tensor in self._run(node, values, True).items():
                    values[number] = tensor = _widened(tensor)
                    if noise is not None and not _is_view(node):
                        dtype = getattr(torch, self._graph.values[number].dtype)
                        values[number] = _rounded_otherwise(tensor, dtype, noise)
        return values

    def run_compiled(self, pieces: Sequence[Piece], inputs: Sequence[Values]) -> list[Values]:
        """All in one compilation, in which they share nothing."""
        graph = fx.Graph()
        given = [
            {number: graph.placeholder(f"p{place}_{number}") for number in piece.inputs}
            for place, piece in enumerate(pieces)
        ]
        outputs = []
        for piece, known in zip(pieces, given):
            for node in (self.nodes[place] for place in piece.nodes):
                args, kwargs = node.arguments(known.__getitem__, self._setting(False))
                made = fx.Proxy(graph.call_function(operator_of(node), (*args,), kwargs))
                known.update((number, one.node) for number, one in _products(node, made))
            outputs += [known[number] for number in piece.outputs]
        graph.output((*outputs,))
        tensors = [own[number] for piece, own in zip(pieces, inputs) for number in piece.inputs]
        module = fx.GraphModule(torch.nn.Module(), graph)
        results = iter(private.compile_afresh(module, tensors, self._graph.options)(*tensors))
        return [{number: next(results) for number in piece.outputs} for piece in pieces]

    def _setting(self, wide: bool) -> Callable[[str], object]:
        return functools.partial(self._kernels.setting, wide=wide)

    def _run(self, node: Node, values: Values, wide: bool) -> Values:
        args, kwargs = node.arguments(values.__getitem__, self._setting(wide))
        if node.op == "constant" or node.name.startswith(_ALLOCATIONS):
            number, given = node.products()[0], args[0] if node.op == "constant" else 0
            form = self._graph.values[number]
            tensor = torch.tensor(given, dtype=getattr(torch, form.dtype))
            return {number: self.narrowed(number, tensor.expand(form.shape))}
        if node.name in _RESHAPES and isinstance(args[1], list):  # Strides may be others here.
            result = args[0].reshape(args[1])
        elif wide and node.name in self._own_references:
            result = self._own_references[node.name](*args, **kwargs)
        elif wide and (formula := references.formula_for(node.name)):
            result = formula(_by_name(node, args, kwargs))
            result = result if isinstance(node.results, list) else result[0]
        else:
            result = operator_of(node)(*args, **kwargs)
        made = dict(_products(node, result))
        for number, tensor in made.items():
            if [*tensor.shape] != self._graph.values[number].shape:
                raise ValueError(f"{node.name} gives another shape")
        return made


def operator_of(node: Node) -> Any:
    found: Any = torch.ops
    for name in node.op.split("."):
        found = getattr(found, name, None)
    if not private.is_operator(found):
        raise CannotReplay(f"it has {node.name}, which needs an --import")
    return found


def laid_out(tensor: torch.Tensor, form: Form, device: str) -> torch.Tensor:
    dtype = getattr(torch, form.dtype)
    result = torch.empty_strided(form.shape, form.strides, dtype=dtype, device=device)
    once = tuple(slice(0, 1) if stride == 0 else slice(None) for stride in form.strides)
    source = tensor.detach().reshape(form.shape)[once]
    if dtype.is_floating_point and source.dtype == torch.float64:  # A mask must stay finite.
        limits = torch.finfo(dtype)
        source = torch.where(source.isfinite(), source.clamp(limits.min, limits.max), source)
    result[once].copy_(source)
    return result


def _products(node: Node, result: Any) -> Iterator[tuple[int, Any]]:
    if not isinstance(node.results, list):
        yield node.results, result
        return
    for place, number in enumerate(node.results):
        if number is not None:
            yield number, result[place]


def _parameter_names(node: Node) -> list[str]:
    signature = signature_of(operator_of(node))
    return [parameter.name for parameter in signature.parameters] if signature else []


def _by_name(node: Node, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    signature = signature_of(operator_of(node))
    parameters = signature.parameters if signature else []
    given = {one.name: one.fallback for one in parameters}
    given |= dict(zip(given, args)) | dict(kwargs)
    return {name: value for name, value in given.items() if value is not None}


def _without_dropout(node: Node) -> Node:
    """Attention draws inside its kernel."""
    names = [] if node.op == "constant" else _parameter_names(node)
    args = [0.0 if name == "dropout_p" else given for name, given in zip(names, node.args)]
    kwargs = {key: 0.0 if key == "dropout_p" else given for key, given in node.kwargs.items()}
    return node._replace(args=args, kwargs=kwargs) if "dropout_p" in names else node


def _draws(node: Node) -> bool:
    if node.op == "constant" or torch.Tag.nondeterministic_seeded not in operator_of(node).tags:
        return False
    return "dropout_p" not in _parameter_names(node) or _without_dropout(node) != node


def _is_arbitrary(node: Node) -> bool:
    if node.op == "constant" or node.name.startswith(_ALLOCATIONS):
        return True
    return _draws(_without_dropout(node))


def _is_view(node: Node) -> bool:
    return node.name in _RESHAPES or bool(operator_of(node).is_view)


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to("cpu", widened_dtype(tensor.dtype))


#: A kernel for float32 rounds many times. One for a narrower type computes in float32.
_FLOAT32_ROUNDINGS = 8


def _nudged(tensor: torch.Tensor, noise: torch.Generator) -> torch.Tensor:
    """It shows what a sum loses to cancellation. Whole numbers and masks stay."""
    if not tensor.is_floating_point():
        return tensor
    share = torch.rand(tensor.shape, generator=noise, dtype=torch.float32).sub_(0.5)
    share = share.to(tensor.dtype).mul_(_FLOAT32_ROUNDINGS * torch.finfo(torch.float32).eps)
    return torch.where(tensor == tensor.round(), tensor, tensor + tensor * share)


def _rounded_otherwise(
    tensor: torch.Tensor, dtype: torch.dtype, noise: torch.Generator
) -> torch.Tensor:
    """What the dtype holds exactly stays as it is."""
    if not tensor.is_floating_point() or dtype == torch.float64:
        return tensor
    error = (tensor - tensor.to(dtype).to(tensor.dtype)).nan_to_num_(0, 0, 0)
    share = torch.randn(tensor.shape, generator=noise, dtype=torch.float32)
    return tensor.addcmul(error, share, value=_FLOAT32_ROUNDINGS if dtype.itemsize == 4 else 1)


@contextlib.contextmanager
def _float64_by_default() -> Iterator[None]:
    usual = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(usual)
