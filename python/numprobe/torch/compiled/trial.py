"""Holds one compiled region against its eager graph, and narrows a mismatch down."""

from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from numprobe._native import Flaw, Replayer, narrow_down
from numprobe.replay.kernels import CannotReplay, HostTensor, obstacle_of
from numprobe.torch.compiled.pieces import Piece, PieceRunner, Values
from numprobe.torch.compiled.reproducer import write_reproducer
from numprobe.torch.compiled.stored_graph import Node, read_graph
from numprobe.torch.replay import TorchKernels

_NOISY_RUNS = 6
_MOST_NODES_NAMED = 8


class _Mismatch(NamedTuple):
    flaw: Flaw
    piece: Piece

    @property
    def value(self) -> int:
        return int(self.flaw.label)


class RegionTrial:
    def __init__(
        self,
        case: Replayer,
        run: Path,
        kernels: TorchKernels,
        references: Mapping[str, Callable[..., Any]],
        still_working: Callable[[], None],
    ) -> None:
        """Raises CannotReplay, or ValueError for a graph that cannot be read."""
        self._case = case
        self._kernels = kernels
        self._still_working = still_working
        self._graph = graph = read_graph(run, case.graph)
        self._runner = runner = PieceRunner(graph, kernels, references)
        self._results = graph.backward_results if case.is_backward else graph.results
        self._all = graph.needed_for(self._results.values())
        done = graph.needed_for(graph.results.values()) if case.is_backward else ()
        #: What the region computes. A backward graph is given the forward's values.
        self._own = sorted(set(self._all).difference(done, runner.arbitrary))
        names = {graph.nodes[place].name for place in self._own}
        #: Whether a reference is only the user's kernel in a wider type.
        self.is_own_reference = any(map(kernels.is_custom, names - references.keys()))
        self._inputs: Values = {}
        self._exact: Values = {}
        self.mismatch: _Mismatch | None = None
        kernels.round_kernels_to(*case.kernel_roundoffs)

    def run(self) -> None:
        """Tells the case what came of it. Raises CannotReplay."""
        self._read_inputs()
        try:
            self._run_reference()
            recorded, recorded_flaw = self._judge_recorded()
        except Exception as error:
            raise obstacle_of("its eager graph has no reference", error) from error
        try:
            self.mismatch = self._search() if self._own else None
        except Exception as error:
            if recorded_flaw is None:
                raise obstacle_of("it does not compile and run here", error) from error
        if self.mismatch is not None:
            self._blame(self.mismatch, recorded)
        elif recorded_flaw is not None:
            label = next(k for k, v in self._results.items() if str(v) == recorded_flaw.label)
            recorded_flaw.reason += (
                f" That is what the run recorded as {label}, from"
                f" {self._describe(self._maker(int(recorded_flaw.label)))}. Compiling the graph"
                " here does not show it: --import what changes the compiler, or record with"
                " --compiled modules and compare."
            )
            self._case.conclude(recorded_flaw, None, True)
        else:
            self._case.conclude(None, None, recorded)

    def write_script(self, folder: Path, imports: Sequence[str], has_references: bool) -> Path:
        assert self.mismatch is not None
        flaw, piece = self.mismatch
        inputs, value = self._feed(piece), self.mismatch.value
        return write_reproducer(
            folder,
            [(self._runner.nodes[place], self._describe(place)) for place in piece.nodes],
            inputs,
            piece.outputs,
            (value, self._runner.run_wide(piece.nodes, inputs)[value]),
            flaw,
            self._graph.options,
            self._kernels,
            imports,
            has_references,
        )

    def _read_inputs(self) -> None:
        forward = [(False, *one) for one in enumerate(self._graph.inputs)]
        backward = [(True, *one) for one in enumerate(reversed(self._graph.gradients))]
        for is_gradient, position, number in forward + backward * self._case.is_backward:
            if number is None:
                continue
            host, form = self._case.graph_input(is_gradient, position), self._graph.values[number]
            if host is None or (host[1], host[2]) != (form.dtype, form.shape):
                raise CannotReplay("its recorded inputs are not those of its eager graph")
            tensor = self._kernels.tensor(HostTensor(*host), False)
            self._inputs[number] = self._runner.narrowed(number, tensor)

    def _run_reference(self) -> None:
        runner = self._runner
        self._exact = runner.run_wide([], self._inputs)
        torch.manual_seed(0)
        for place in self._all:
            given = {number: self._exact[number] for number in runner.nodes[place].sources()}
            if place in runner.arbitrary:
                given = {number: runner.narrowed(number, one) for number, one in given.items()}
                given = runner.run_eagerly([place], given)
            values = runner.run_wide([] if place in runner.arbitrary else [place], given)
            self._exact.update(
                (number, values[number]) for number in runner.nodes[place].products()
            )

    def _piece(self, nodes: Sequence[int]) -> Piece:
        others = set(self._all).difference(nodes)
        used = {number for place in others for number in self._runner.nodes[place].sources()}
        return self._runner.piece(nodes, used.union(self._results.values()))

    def _feed(self, piece: Piece) -> Values:
        return {
            number: self._runner.narrowed(number, self._exact[number]) for number in piece.inputs
        }

    def _judge(self, piece: Piece, inputs: Values, results: Values) -> tuple[Flaw | None, bool]:
        """Returns the first flaw, and whether rounding could hide one."""
        alive: list[object] = []

        def described(values: Values) -> list[Any]:
            on_host = [
                (str(n), self._kernels.on_host(values[n])) for n in piece.outputs if n in values
            ]
            alive.append(on_host)
            return [(label, description) for label, (_, description) in on_host]

        runner = self._runner
        pair = described(results), described(runner.run_wide(piece.nodes, inputs))
        correct = [described(runner.run_eagerly(piece.nodes, inputs))]
        flaws, is_loose = self._case.judge_compiled(*pair, correct)
        if flaws:
            for seed in range(_NOISY_RUNS):
                self._still_working()
                correct.append(described(runner.run_wide(piece.nodes, inputs, seed)))
            flaws, is_loose = self._case.judge_compiled(*pair, correct)
        return next(iter(flaws), None), is_loose

    def _judge_recorded(self) -> tuple[bool, Flaw | None]:
        """Whether the run kept results that can be judged, and their flaw."""
        kept = {
            self._results[label]: self._kernels.tensor(HostTensor(*host), False)
            for label, host in self._case.kept_results().items()
            if label in self._results
        }
        if not kept or self._runner.draws(self._all):
            return False, None
        piece = self._piece([place for place in self._all if place not in self._runner.arbitrary])
        return True, self._judge(piece, self._feed(piece), kept)[0]

    def _try(self, groups: Sequence[Sequence[int]]) -> tuple[_Mismatch | None, bool]:
        """Compiles each group of nodes apart. Returns the first mismatch, and `_judge`'s doubt."""
        pieces = [*map(self._piece, groups)]
        inputs = [*map(self._feed, pieces)]
        self._still_working()
        is_loose = False
        for piece, own, results in zip(pieces, inputs, self._runner.run_compiled(pieces, inputs)):
            flaw, is_loose = self._judge(piece, own, results)
            if flaw is not None:
                return _Mismatch(flaw, piece), is_loose
        return None, is_loose

    def _search(self) -> _Mismatch | None:
        found, is_loose = self._try([self._own])
        if found is None and not is_loose:
            return None
        # One compilation finds a node that is wrong by itself, also below the whole graph's noise.
        try:
            alone = self._try([[place] for place in self._distinct_nodes()])[0]
        except Exception:
            if found is None:
                raise
            alone = None
        if alone is not None or found is None:
            return alone
        smallest = found

        @functools.cache
        def mismatch_of(nodes: tuple[int, ...]) -> _Mismatch | None:
            with contextlib.suppress(Exception):  # Not every part of a graph compiles.
                return self._try([nodes])[0]
            return None

        def shows(nodes: Sequence[int]) -> bool:
            nonlocal smallest
            smallest = mismatch_of((*nodes,)) or smallest
            return mismatch_of((*nodes,)) is not None

        upstream = sorted(set(self._own).intersection(self._graph.needed_for([found.value])))
        narrow_down(upstream if upstream == self._own or shows(upstream) else self._own, shows)
        return smallest

    def _distinct_nodes(self) -> list[int]:
        """The first of those that are the same call on tensors of the same forms."""
        first: dict[str, int] = {}
        for place in self._own:
            node = self._runner.nodes[place]
            arguments = node.arguments(self._graph.values.__getitem__, str)
            first.setdefault(json.dumps([node.op, arguments, len(node.products())]), place)
        return [*first.values()]

    def _maker(self, value: int) -> int:
        return next(place for place in self._all if value in self._runner.nodes[place].products())

    def _describe(self, place: int) -> str:
        node = self._runner.nodes[place]
        module = f"{self._case.module}.{node.module}".strip(".")
        line = f" at {Path(node.file).name}:{node.line}" if node.file else ""
        return f"{node.name}{f' in {module}' if module else ''}{line}"

    def _blame(self, mismatch: _Mismatch, recorded: bool) -> None:
        flaw, nodes = mismatch.flaw, mismatch.piece.nodes
        if len(nodes) == 1:
            which = "this node alone shows it"
        else:
            named = "; ".join(map(self._describe, nodes[:_MOST_NODES_NAMED]))
            more = "; and more" if len(nodes) > _MOST_NODES_NAMED else ""
            which = f"these {len(nodes)} together show it: {named}{more}"
        flaw.reason = (
            f"Inductor compiles it wrongly. {flaw.reason} Of the {len(self._own)} nodes of its"
            f" compiled region, {which}."
        )
        node: Node = self._runner.nodes[self._maker(mismatch.value)]
        self._case.conclude(
            flaw, (node.name, node.module, node.file, node.line, node.code), recorded
        )
