"""Records the backward of each operator, and ties it to its forward call.

Dispatch modes miss many backward kernels, so a built-in node is recorded as one call, from hooks
that only look at its gradients. MindSpore attaches a node after the mode has seen the operator, so
it is found when something uses the result.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numprobe._native import Capture, Kind, Ticket
from numprobe.adapter import Guard
from numprobe.gradients import Edge, Handle, Listener, leaves
from numprobe.mindspore import private
from numprobe.mindspore.private import Tensor, address_of, node_key, node_of
from numprobe.silence import Silence

#: The backward of a copy that MindSpore makes by itself only hands its gradient on.
_HIDDEN_COPY = "Contiguous"

_NodeKey = tuple[int, int]


class BackwardNodes:
    def __init__(self, capture: Capture, silence: Silence, shows_kernels: bool) -> None:
        """With ``shows_kernels`` a node is recorded as the kernels that modes see of it."""
        self._shows_kernels = shows_kernels
        self._capture = capture
        self._guard = Guard(capture)
        self._silence = silence
        # Operators whose node is not found yet, by their name and the node of their first input.
        self._unclaimed: dict[tuple[str, _NodeKey | None], dict[int, Ticket]] = {}
        self._hooked: set[_NodeKey] = set()
        self._entered = 0
        self.in_pass = False
        #: Called when the backward of a compiled graph has run, before it is recorded.
        self.after_graph: Callable[[], None] = lambda: None

    def clear(self) -> None:
        self._unclaimed.clear()
        self._hooked.clear()

    def note(self, name: str, first_input: _NodeKey, result: object, ticket: Ticket) -> None:
        """An operator has run. Those alike in all else are told apart by where their result is."""
        first = result[0] if isinstance(result, (tuple, list)) and result else result
        if isinstance(first, Tensor):
            self._unclaimed.setdefault((name, first_input), {})[address_of(first)] = ticket

    def watch(
        self, value: object, owner: Ticket | None = None, whole: str | None = None
    ) -> _NodeKey | None:
        """Hook the nodes that made ``value``, and return the key of the first.

        Nodes of no operator belong to the call ``owner``. They are built in if that has a
        ``whole``, which names its backward, and else the user's own.
        """
        if isinstance(value, Tensor):
            node = node_of(value)
            if node is None:
                return None
            key = node_key(node)
            if key not in self._hooked:
                self._hook_from(node, address_of(value), owner, whole)
            return key
        first = None
        if isinstance(value, (tuple, list, dict)):
            for item in value.values() if isinstance(value, dict) else value:
                key = self.watch(item, owner, whole)  # type: ignore[assignment]
                first = first or key
        return first

    def watch_graph_alone(self, result: object) -> None:
        """Only have ``after_graph`` called when the backward of the graph that made it has run."""
        nodes = (node_of(value) for _, value in leaves(result) if isinstance(value, Tensor))
        if node := next((node for node in nodes if node is not None), None):
            node.register_hook(lambda *_: self.after_graph())

    def _hook_from(self, last: Any, address: int, owner: Ticket | None, whole: str | None) -> None:
        self._hooked.add(node_key(last))
        pending = [] if last.is_leaf() else [last]
        while pending:
            node = pending.pop()
            earlier = [(node_key(one), one) for one, _ in node.next_functions if one is not None]
            name = node.name()
            if operator := self._claim(name, earlier[0][0] if earlier else None, address):
                self._hook_whole(node, Kind.OPERATOR, f"ms.Grad_{name}", operator)
            elif name == _HIDDEN_COPY:
                pass
            elif whole is not None and whole.startswith("jit."):
                self._hook_whole(node, Kind.REGION, whole, owner)
            elif whole is not None or private.operator_class(name) is not None:
                self._hook_whole(node, Kind.OPERATOR, whole or f"ms.Grad_{name}", owner)
            else:
                self._hook_custom(node, name, owner)
            for key, one in earlier:
                if key not in self._hooked and not one.is_leaf():
                    pending.append(one)
                self._hooked.add(key)

    def _claim(self, name: str, first_input: _NodeKey | None, address: int) -> Ticket | None:
        candidates = self._unclaimed.get((name, first_input))
        if not candidates:
            return None
        return candidates.pop(address if address in candidates else next(reversed(candidates)))

    def _enter(self, name: str, forward: Ticket | None, custom: bool) -> None:
        self._entered += 1
        self._capture.enter_node(self._entered, -1, name, None, custom, forward)

    def _hook_custom(self, node: Any, name: str, forward: Ticket | None) -> None:
        node.register_prehook(lambda _: self._enter(name, forward, True))

    def _hook_whole(self, node: Any, kind: Kind, name: str, forward: Ticket | None) -> None:
        if self._shows_kernels and kind is Kind.OPERATOR:
            node.register_prehook(lambda _: self._enter(name.partition(".")[2], forward, False))
            return

        def before(gradients: object) -> None:
            self._silence.depth += 1

        def after(results: object, gradients: object) -> None:
            self._silence.depth -= 1
            if self._silence.depth == 0 and self._capture.is_active:
                with self._guard:
                    self._enter(name.partition(".")[2], forward, False)
                    if kind is Kind.REGION:
                        self.after_graph()
                    self._capture.add_derivative(kind, name, forward, gradients, results)

        node.register_prehook(before)
        node.register_hook(after)


def edge_of(tensor: object) -> Edge | None:
    node = node_of(tensor) if isinstance(tensor, Tensor) and private.builds_graph() else None
    if node is None:
        return None
    position = private.output_index(tensor)

    def register(listener: Listener) -> Handle:
        return node.register_prehook(lambda all_: listener(all_[position]))  # type: ignore[no-any-return]

    return Edge((node_key(node), position), register)


def inner_edge_of(tensor: object) -> Edge | None:
    """Leaves out the inputs of the model, which have a node even if no gradient is wanted."""
    edge = edge_of(tensor)
    return None if edge is None or node_of(tensor).is_leaf() else edge
