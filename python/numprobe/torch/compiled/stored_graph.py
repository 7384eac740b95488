"""A region's eager graph as plain data. docs/compiled.md describes the file."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

FOLDER = "graphs"
_VERSION = 1


class Form(NamedTuple):
    dtype: str
    shape: list[int]
    strides: list[int]


class Node(NamedTuple):
    #: Such as "aten.addmm.default", or "constant" for a tensor whose elements are its argument.
    op: str
    #: A tensor stands as {"value": number}, and a dtype, layout or device as {"setting": text}.
    args: list[Any]
    kwargs: dict[str, Any]
    #: The number of its value. If it returns a list: one for each item, or None for an unused one.
    results: int | list[int | None]
    #: From the module that encloses the region.
    module: str = ""
    file: str = ""
    line: int = 0
    code: str = ""

    @property
    def name(self) -> str:
        return ".".join(self.op.split(".")[:2])

    def sources(self) -> list[int]:
        return [*_values_in([self.args, [*self.kwargs.values()]])]

    def products(self) -> list[int]:
        numbers = self.results if isinstance(self.results, list) else [self.results]
        return [number for number in numbers if number is not None]

    def arguments(
        self, value: Callable[[int], Any], setting: Callable[[str], Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        def decoded(given: Any) -> Any:
            if isinstance(given, dict):
                return value(given["value"]) if "value" in given else setting(given["setting"])
            return [*map(decoded, given)] if isinstance(given, list) else given

        return decoded(self.args), {key: decoded(given) for key, given in self.kwargs.items()}


class StoredGraph(NamedTuple):
    #: By their numbers.
    values: list[Form]
    nodes: list[Node]
    #: The values of the region's arguments, with None for a number.
    inputs: list[int | None]
    #: The values of the gradients that its backward gets.
    gradients: list[int]
    #: The values of what the region and its backward return, by their labels in the trace.
    results: dict[str, int]
    backward_results: dict[str, int]
    #: Those of ``torch.compile``'s options that are numbers or flags.
    options: dict[str, int]

    def text(self) -> str:
        return json.dumps({"version": _VERSION, **self._asdict()}, separators=(",", ":"))

    def needed_for(self, values: Iterable[int]) -> list[int]:
        """The positions of the nodes that lead to these values."""
        wanted, found = set(values), []
        for position in reversed(range(len(self.nodes))):
            if wanted.intersection(self.nodes[position].products()):
                wanted.update(self.nodes[position].sources())
                found.append(position)
        return found[::-1]


def read_graph(run: Path, name: str) -> StoredGraph:
    """Raises ValueError for a file that is missing or no such graph."""
    if not re.fullmatch(r"\w+\.json", name):
        raise ValueError(f"{name!r} names no graph")
    try:
        fields = json.loads((run / FOLDER / name).read_bytes())
        if (version := fields.pop("version")) != _VERSION:
            raise ValueError(f"it has version {version}, and this numprobe reads {_VERSION}")
        fields["values"] = [Form(*form) for form in fields["values"]]
        fields["nodes"] = [Node(*node) for node in fields["nodes"]]
        graph = StoredGraph(**fields)
        _validate(graph)
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise ValueError(f"{FOLDER}/{name} cannot be read ({cause})") from error
    return graph


def _validate(graph: StoredGraph) -> None:
    """Names and numbers go into generated code, so they must be just that."""
    known = {*graph.inputs, *graph.gradients} - {None}
    for node in graph.nodes:
        names = [*node.op.split("."), *node.kwargs]
        if not all(name.isidentifier() for name in names) or not isinstance(node.line, int):
            raise ValueError(f"{node.op!r} is no operator")
        if not known.issuperset(node.sources()):
            raise ValueError(f"{node.op} takes a value that nothing has made")
        known.update(node.products())
    if not known.issuperset([*graph.results.values(), *graph.backward_results.values()]):
        raise ValueError("it returns a value that nothing has made")
    if not all(type(number) is int and 0 <= number < len(graph.values) for number in known):
        raise ValueError("a value has no form")
    if not all(isinstance(option, int) for option in graph.options.values()):
        raise ValueError("an option is no number")


def _values_in(given: Any) -> Iterator[int]:
    if isinstance(given, list):
        for item in given:
            yield from _values_in(item)
    elif isinstance(given, dict) and "value" in given:
        yield given["value"]
