"""The backward entry of a call: the gradients of its results, and its share of its arguments'.

An argument that other calls use too gets the sum of all their shares. msprobe parts them with
extra nodes, which changes the order of that sum. Here the nodes that use the argument are found.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

from numprobe._native import Capture, Kind, Phase, Ticket
from numprobe.adapter import Guard
from numprobe.gradients import leaves
from numprobe.msprobe.frontend import Graph, Node

_Edge = tuple[Hashable, int]


class _Use(NamedTuple):
    #: The number of nodes that had been found before this one.
    moment: int
    node: Node
    position: int


class _Opened(NamedTuple):
    moment: int
    edges: list[_Edge | None]


class GradientShares:
    def __init__(self, capture: Capture, graph: Graph) -> None:
        self._capture = capture
        self._graph = graph
        self._depth = 0
        self._found: dict[Hashable, Node] = {}
        self._uses: dict[_Edge, list[_Use]] = {}

    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Opened:
        graph = self._graph
        nodes = self._nodes_of((args, kwargs))
        if self._depth == 0:
            self._found.update((graph.key_of(node), node) for node in nodes)
        else:
            self._explore(nodes)
        sources = map(graph.source_of, args)
        edges = [source and (graph.key_of(source[0]), source[1]) for source in sources]
        self._depth += 1
        return _Opened(len(self._found), edges)

    def after(
        self, opened: _Opened, forward: Ticket, result: object, name: str = "msprobe.module"
    ) -> None:
        self._depth -= 1
        results = result if isinstance(result, tuple) else (result,)
        sources = [*map(self._graph.source_of, results)]
        sources = [None if one and self._graph.is_leaf(one[0]) else one for one in sources]
        if any(sources):
            self._explore(self._nodes_of(result))
            entry = _BackwardEntry(self._capture, self._graph, name, forward, opened, len(results))
            for place, edge in enumerate(opened.edges):
                for use in self._uses.get(edge, ()) if edge else ():
                    if use.moment >= opened.moment:
                        entry.await_share(place, use)
            for place, source in enumerate(sources):
                if source is not None:
                    edge = self._graph.key_of(source[0]), source[1]
                    same = [index for index, other in enumerate(opened.edges) if other == edge]
                    entry.await_result(place, *source, same)
        if self._depth == 0:
            self._found.clear()
            self._uses.clear()

    def _nodes_of(self, values: object) -> list[Node]:
        sources = (self._graph.source_of(value) for _, value in leaves(values))
        return [source[0] for source in sources if source is not None]

    def _explore(self, nodes: Iterable[Node]) -> None:
        graph, found = self._graph, self._found
        pending = [(graph.key_of(node), node) for node in nodes]
        while pending:
            key, node = pending.pop()
            if key in found or graph.is_leaf(node):
                continue
            moment = len(found)
            found[key] = node
            for position, (earlier, output) in enumerate(node.next_functions):
                if earlier is not None:
                    pending.append((graph.key_of(earlier), earlier))
                    use = _Use(moment, node, position)
                    self._uses.setdefault((pending[-1][0], output), []).append(use)


class _BackwardEntry:
    def __init__(
        self,
        capture: Capture,
        graph: Graph,
        name: str,
        forward: Ticket,
        opened: _Opened,
        results: int,
    ) -> None:
        self._capture = capture
        self._graph = graph
        self._name = name
        self._forward = forward
        self._gradients: list[Any] = [None] * results
        self._shares: list[list[Any]] = [[] for _ in opened.edges]
        self._awaited = 0

    def await_share(self, place: int, use: _Use) -> None:
        position = use.position

        def arrive(results: Any, gradients: Any) -> None:
            if results[position] is not None:
                self._shares[place].append(results[position])
            self._awaited -= 1
            if self._awaited == 0:
                self._record()

        self._awaited += 1
        use.node.register_hook(arrive)

    def await_result(self, place: int, node: Node, output: int, handed_on: list[int]) -> None:
        """``handed_on`` are the arguments that are this result, as that of ``Identity`` is."""
        is_all = self._awaited == 0

        def arrive(gradients: Any) -> None:
            self._gradients[place] = gradients[output]
            for position in handed_on if is_all else ():
                self._shares[position].append(gradients[output])
            if is_all:
                self._record()

        node.register_prehook(arrive)

    def _record(self) -> None:
        capture = self._capture
        gradients, self._gradients = self._gradients, [None] * len(self._gradients)
        shares, self._shares = self._shares, [[] for _ in self._shares]
        if not capture.is_active:
            return
        with Guard(capture):
            with self._graph.unrecorded():
                sums = [
                    functools.reduce(operator.add, parts) if parts else None for parts in shares
                ]
            ticket = capture.begin(
                Kind.API,
                self._name,
                None,
                {"grad": gradients},
                Phase.BACKWARD,
                forward=self._forward,
            )
            capture.end(ticket, {"out": sums})
