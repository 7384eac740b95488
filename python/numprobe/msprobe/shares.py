"""The backward entry of a call: the gradients of its results, and its share of its arguments'.

An argument that other calls use too gets the sum of all their shares. msprobe parts them with
extra nodes, which changes the order of that sum. Here the nodes that use the argument are found.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Any, NamedTuple

from numprobe._native import Capture, Kind, Phase, Ticket
from numprobe.adapter import Guard
from numprobe.gradients import leaves
from numprobe.msprobe.frontend import Graph, Node
from numprobe.silence import Silence

_Edge = tuple[Hashable, int]


class _Use(NamedTuple):
    #: The number of nodes that had been found before this one.
    moment: int
    node: Node
    position: int


class _Opened(NamedTuple):
    moment: int
    edges: list[_Edge]
    #: APIs inside the call that returned one of its arguments as it is.
    idle: list[tuple[int, str, Ticket]]
    #: Those of integers, which MindSpore gives a node and no gradient.
    without_gradient: Collection[_Edge] = ()


class GradientShares:
    def __init__(self, capture: Capture, graph: Graph, silence: Silence) -> None:
        self._capture = capture
        self._graph = graph
        self._silence = silence
        self._open: list[_Opened] = []
        self._found: dict[Hashable, Node] = {}
        self._uses: dict[_Edge, list[_Use]] = {}
        self._returned: set[_Edge] = set()
        self._incomplete: dict[_BackwardEntry, None] = {}

    def flush(self) -> None:
        """Record the entries that wait in vain, for the backward of a result that was not used."""
        for entry in [*self._incomplete]:
            entry.record()

    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Opened:
        nodes = self._nodes_of((args, kwargs))
        if self._open:
            self._explore(nodes)
        else:
            self._found.update((self._graph.key_of(node), node) for node in nodes)
        edges = [self._edge(*source) for source in map(self._graph.source_of, args) if source]
        integers = (arg for arg in args if "int" in str(getattr(arg, "dtype", "")).lower())
        constant = [
            self._edge(*source) for source in map(self._graph.source_of, integers) if source
        ]
        self._open.append(_Opened(len(self._found), edges, [], constant))
        return self._open[-1]

    def after(
        self, opened: _Opened, forward: Ticket, result: object, name: str = "msprobe.module"
    ) -> None:
        self._open = [other for other in self._open if other is not opened]
        sources = [self._graph.source_of(value) for _, value in leaves(result)]
        results = [one for one in sources if one and not self._graph.is_leaf(one[0])]
        if results:
            self._explore(node for node, _ in reversed(results))
            entry = self._entry(name, forward, opened, len(results))
            for place, edge in enumerate(opened.edges):
                for use in () if edge in opened.without_gradient else self._uses.get(edge, ()):
                    if use.moment >= opened.moment:
                        entry.await_share(place, use, edge)
            for place, source in enumerate(results):
                edge = self._edge(*source)
                self._returned.add(edge)
                uses = self._uses.get(edge, ())
                if place > 0 and any(use.moment >= opened.moment for use in uses):
                    continue  # Its gradient may be all from inside, as with attention weights.
                same = [index for index, other in enumerate(opened.edges) if other == edge]
                entry.await_result(place, *source, same, edge)
        if not self._open:
            for found in (self._found, self._uses, self._returned):
                found.clear()

    def hand_on(self, name: str, forward: Ticket, result: object) -> bool:
        """For an API that only returns what a module took or gave. It has no node to show."""
        source = self._graph.source_of(result)
        if source is None or not self._open:
            return False
        edge, opened = self._edge(*source), self._open[-1]
        if edge in opened.edges:
            opened.idle.append((opened.edges.index(edge), name, forward))
        elif edge in self._returned:
            self._entry(name, forward, _Opened(0, [edge], []), 1).await_result(
                0, *source, [0], edge
            )
        return edge in opened.edges or edge in self._returned

    def _entry(self, name: str, forward: Ticket, opened: _Opened, results: int) -> _BackwardEntry:
        def record(gradients: list[Any], shares: list[list[Any]]) -> None:
            with self._silence, self._graph.unrecorded():
                sums = [functools.reduce(operator.add, one) if one else None for one in shares]
            for place, api, ticket in reversed(idle):
                record_backward(self._capture, api, ticket, [sums[place]], [sums[place]])
            record_backward(self._capture, name, forward, gradients, sums)

        idle = opened.idle
        return _BackwardEntry(self._capture, self._incomplete, record, len(opened.edges), results)

    def _edge(self, node: Node, output: int) -> _Edge:
        return self._graph.key_of(node), output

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
        incomplete: dict[_BackwardEntry, None],
        record: Callable[[list[Any], list[list[Any]]], None],
        arguments: int,
        results: int,
    ) -> None:
        self._capture = capture
        self._incomplete = incomplete
        self._write = record
        self._gradients: list[Any] = [None] * results
        self._shares: list[list[Any]] = [[] for _ in range(arguments)]
        self._awaited = 0
        self._open_edges: set[_Edge] = set()

    def await_share(self, place: int, use: _Use, edge: _Edge) -> None:
        position = use.position
        self._open_edges.add(edge)

        def arrive(results: Any, gradients: Any) -> None:
            if results[position] is not None:
                self._shares[place].append(results[position])
            self._awaited -= 1
            if self._awaited == 0:
                self.record()

        self._awaited += 1
        use.node.register_hook(arrive)

    def await_result(
        self, place: int, node: Node, output: int, handed_on: list[int], edge: _Edge
    ) -> None:
        """``handed_on`` are the arguments that are this result, as that of ``Identity`` is."""
        is_all = self._awaited == 0

        def arrive(gradients: Any) -> None:
            for later in [*self._incomplete]:
                later._note_summed(edge)
            self._incomplete[self] = None
            self._gradients[place] = gradients[output]
            for position in handed_on if is_all else ():
                self._shares[position].append(gradients[output])
            if is_all:
                self.record()

        node.register_prehook(arrive)

    def _note_summed(self, edge: _Edge) -> None:
        """No more shares of that gradient will come. A use such as a comparison sends none."""
        if edge in self._open_edges:
            self._open_edges.remove(edge)
            if not self._open_edges:
                self.record()

    def record(self) -> None:
        self._incomplete.pop(self, None)
        gradients, self._gradients = self._gradients, [None] * len(self._gradients)
        shares, self._shares = self._shares, [[] for _ in self._shares]
        if self._capture.is_active:
            with Guard(self._capture):
                self._write(gradients, shares)


def record_backward(
    capture: Capture, name: str, forward: Ticket, gradients: object, results: object
) -> None:
    ticket = capture.begin(
        Kind.API, name, None, {"grad": gradients}, Phase.BACKWARD, forward=forward
    )
    capture.end(ticket, {"out": results})
